"""Functions that set the weights of a built model."""

from keras_hidden.prefit._active_fraction import active_fraction
from keras_hidden.prefit._batch_statistics import batch_statistics
from keras_hidden.prefit._data_dependent import data_dependent
from keras_hidden.prefit._lsuv import lsuv
from keras_hidden.prefit._reinitialize import reinitialize
from keras_hidden.prefit._reset import reset
from keras_hidden.prefit._shared._report import Report, Row
from keras_hidden.prefit._weight_norm import weight_norm

# isort: split
# For the callbacks; not part of the API.
from keras_hidden.prefit._shared._fitting import check_options as check_options

__all__ = [
    "Report",
    "Row",
    "active_fraction",
    "batch_statistics",
    "data_dependent",
    "lsuv",
    "reinitialize",
    "reset",
    "weight_norm",
]
