"""Pools the statistics that one normalization layer takes of many batches."""

from collections.abc import Iterator

import keras
import numpy as np

from keras_hidden._core.model import probe

# Marks the entries that a batch leaves alone, such as steps past its length.
_UNSET = np.float32(0.73105858)


def _variables(layer: keras.Layer) -> list[keras.Variable]:
    if not isinstance(layer, keras.layers.BatchNormalization):
        return list(layer._moving_statistics())
    variables = [layer.moving_mean, layer.moving_variance]
    if layer.renorm:
        variables += [layer.moving_stddev, layer.renorm_mean, layer.renorm_stddev]
    return variables


def _read(variable: keras.Variable) -> np.ndarray:
    return np.asarray(variable.value).astype("float64")


class Moments:
    """Sums over batches, each weighted by the number of values behind it.

    A variable named for a variance or a standard deviation belongs to the last mean
    before it, and gains the variance of that mean between batches. One named for a
    count gives the weights, which then differ between time steps.
    """

    def __init__(self, layer: keras.Layer) -> None:
        self.layer = layer
        self.batches = 0
        self._variables = _variables(layer)
        # For each variable: the weights, the weighted values, and their squares.
        self._sums = [np.zeros((3, *variable.shape)) for variable in self._variables]
        self._old = [_read(variable) for variable in self._variables]
        self._only_single_rows = True

    def add(self, visit: probe.Visit) -> None:
        inputs = visit.unpadded(np.asarray(visit.inputs))
        if not inputs.size:
            return
        measured = self._measure(visit)
        if not all(np.isfinite(array).all() for array in (inputs, *measured)):
            raise ValueError(
                f"The statistics of layer {self.layer.name!r} are not finite on "
                "`data`. Check the data and the layers before it."
            )
        pairs = zip(self._variables, measured, strict=True)
        count = next((values for v, values in pairs if "count" in v.name), inputs.size)
        for values, sums in zip(measured, self._sums, strict=True):
            weights = count * (values != _UNSET)
            sums += np.stack([weights, weights * values, weights * values**2])
        self.batches += 1
        self._only_single_rows &= inputs.shape[:-1] == (1,)

    def _measure(self, visit: probe.Visit) -> list[np.ndarray]:
        """This batch's statistics. The layer is left as it was."""
        before = [(v, v.value) for v in self.layer.variables if not v.trainable]
        for variable in self._variables:
            variable.assign(np.full(variable.shape, _UNSET))
        with (
            probe.replaced(self.layer, "momentum", 0.0),
            probe.replaced(self.layer, "renorm_momentum", 0.0),
        ):
            visit.run()
        measured = [_read(variable) for variable in self._variables]
        for variable, value in before:
            variable.assign(value)
        return measured

    def result(self) -> Iterator[tuple[keras.Variable, np.ndarray, np.ndarray]]:
        """Each variable with its old and new value. Entries without data stay."""
        if self._only_single_rows or not self._sums[0][0].any():
            raise ValueError(
                f"Layer {self.layer.name!r} saw no batch of two or more examples, so "
                "it has no statistics to take. Pass `data` in larger batches."
            )
        between = np.zeros(())
        for variable, old, sums in zip(
            self._variables, self._old, self._sums, strict=True
        ):
            seen = sums[0] > 0
            average, square = sums[1:] / np.where(seen, sums[0], 1)
            if "variance" in variable.name:
                value = average + between
            elif "stddev" in variable.name:
                value = np.sqrt(square + between)
            else:
                value, between = average, np.maximum(square - average**2, 0)
            yield variable, old, np.where(seen, value, old)
