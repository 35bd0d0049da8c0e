"""Initialization, normalization, regularization and augmentation for Keras 3."""

from keras_hidden import (
    _requirements,  # noqa: F401
    advice,
    augment,
    callbacks,
    initializers,
    layers,
    losses,
    prefit,
    regularizers,
    retrofit,
    search,
    tabular,
    text,
    training,
    uncertainty,
)
from keras_hidden.advice import diagnose, find_learning_rate, improve, recommend
from keras_hidden.search import compare

__version__ = "0.1.0"

__all__ = [
    "advice",
    "augment",
    "callbacks",
    "compare",
    "diagnose",
    "find_learning_rate",
    "improve",
    "initializers",
    "layers",
    "losses",
    "prefit",
    "recommend",
    "regularizers",
    "retrofit",
    "search",
    "tabular",
    "text",
    "training",
    "uncertainty",
]
