"""Experiments on your model and your data: policy searches, and `compare`."""

from keras_hidden.search._auto_augment import auto_augment
from keras_hidden.search._comparing._compare import compare
from keras_hidden.search._comparing._comparison import Comparison, Outcome
from keras_hidden.search._fast_auto_augment import fast_auto_augment
from keras_hidden.search._population import population_based_augment
from keras_hidden.search._result import Result, Trial

# isort: split
# For `improve`; not part of the API.
from keras_hidden.search import _comparing as comparing  # noqa: F401

__all__ = [
    "Comparison",
    "Outcome",
    "Result",
    "Trial",
    "auto_augment",
    "compare",
    "fast_auto_augment",
    "population_based_augment",
]
