"""Starts a model's training over."""

import keras

from keras_hidden._core.model import restart, walk
from keras_hidden.prefit._shared import _fitting
from keras_hidden.prefit._shared._report import Report, Row


def reset(model: keras.Model, *, layers: walk.Selection = None) -> Report:
    """Starts training over, in place, as if the model had just been built.

    Each layer draws its weights again by its own initializers, embeddings and batch
    statistics included. The optimizer forgets its steps and moments, and keeps its
    learning rate. Frozen layers, vocabularies and adapted statistics stay.

    This **replaces trained weights**, pretrained ones too unless they are frozen.
    `keras.utils.set_random_seed` makes the draws repeatable.

    Args:
        model: Any built Keras model. If the call fails, its weights are unchanged.
        layers: The layers to set: names, layers, classes or a predicate. A nested
            model stands for all that it contains. Frozen layers are always skipped.

    Returns:
        A report that prints as a table. Each row has `name`, `path` and `skipped` (a
        reason, or `None`).

    Example:
        >>> dense = keras.layers.Dense(1, kernel_initializer="ones")
        >>> model = keras.Sequential([keras.Input((1,)), dense])
        >>> model.set_weights([np.array([[np.nan]]), np.array([np.nan])])
        >>> len(kh.prefit.reset(model)), float(model(np.array([[3.0]]))[0, 0])
        (1, 3.0)
    """
    walk.check_model(model)
    outcomes = restart.restart(model, layers)
    rows = [Row(**_fitting.names(one), skipped=why or None) for one, why in outcomes]
    if all(row.skipped for row in rows):
        raise _fitting.nothing_to_do("layer whose weights are built", layers, rows)
    return Report(rows)
