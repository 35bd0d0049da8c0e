"""Searches for an augmentation policy that suits your model and your data."""

from keras_hidden.search._auto_augment import auto_augment
from keras_hidden.search._fast_auto_augment import fast_auto_augment
from keras_hidden.search._population import population_based_augment
from keras_hidden.search._result import Result, Trial

__all__ = [
    "Result",
    "Trial",
    "auto_augment",
    "fast_auto_augment",
    "population_based_augment",
]
