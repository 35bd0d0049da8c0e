"""Writes files whole or not at all, and keeps work so that it can be resumed."""

from keras_hidden._core.store.directory import Store
from keras_hidden._core.store.files import damaged, explained, is_read_only, write

__all__ = ["Store", "damaged", "explained", "is_read_only", "write"]
