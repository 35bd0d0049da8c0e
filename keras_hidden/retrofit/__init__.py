"""Gives a copy of a model with some of its layers swapped, or with more.

The copy keeps the class, preprocessor, weights, names, dtypes and frozen parts.
"""

from keras_hidden.retrofit._adding import add_dropout, add_normalization
from keras_hidden.retrofit._dropout import replace_dropout
from keras_hidden.retrofit._inputs import normalize_inputs
from keras_hidden.retrofit._normalization import (
    freeze_batch_norm,
    replace_normalization,
)
from keras_hidden.retrofit._regularizer import add_regularizer
from keras_hidden.retrofit._wrapping import fold, wrap

__all__ = [
    "add_dropout",
    "add_normalization",
    "add_regularizer",
    "fold",
    "freeze_batch_norm",
    "normalize_inputs",
    "replace_dropout",
    "replace_normalization",
    "wrap",
]
