"""Logs each layer's activations and gradients during `fit`."""

from typing import Any

from keras_hidden._core import checks
from keras_hidden._core.data import sampling
from keras_hidden._core.data.source import Examples, Files, Source, rows_of
from keras_hidden._core.model import signals, walk
from keras_hidden.callbacks._copying import Copyable, same_layers


class SignalMonitor(Copyable):
    """Adds the statistics of `kh.diagnose` to the logs, after each epoch.

    For each layer with a kernel they are `NAME/deviation`, the standard deviation of
    its output, and `NAME/gradient`. A ReLU adds `NAME/inactive`, and a tanh or a
    sigmoid `NAME/saturated`. Put it before `TensorBoard` or `CSVLogger` in the list.

    Args:
        data: In any form that `fit` takes. One sample of it serves all epochs.
        layers: The layers to log: a name, a class, a layer or a predicate, or a list.
        samples: The size of that sample. It passes through the model twice per epoch.

    Example:
        >>> dense = keras.layers.Dense(1, kernel_initializer="ones", name="only")
        >>> model, x = keras.Sequential([dense]), np.array([[-2.0], [2.0]])
        >>> model.compile("sgd", "mse")
        >>> monitor = kh.callbacks.SignalMonitor((x, x))
        >>> model.fit(x, x, callbacks=[monitor], verbose=0).history["only/deviation"]
        [2.0]
    """

    def __init__(
        self, data: Any, *, layers: walk.Selection = None, samples: int = 32
    ) -> None:
        super().__init__()
        walk.check_selection(layers)
        self._selection = layers
        self._samples = checks.integer("samples", samples, 2, checks.MOST_EXAMPLES)
        # Files wait for the model, which says what size it takes.
        self._files = data if isinstance(data, Files) else None
        if self._files is None:
            self._batch = self._sample(Source(data))

    def _in_copies(self) -> dict[str, Any]:
        return {"_selection": same_layers(self._selection)}

    def _sample(self, data: Source) -> Examples:
        return sampling.take(data, self._samples, 0, labeled=True)

    def on_train_begin(self, logs: Any = None) -> None:
        if self._files is not None:
            self._batch = self._sample(Source(self._files, self.model))
        if self.model.built:
            walk.select(self.model, self._selection)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        chosen = set(map(id, walk.select(self.model, self._selection)))
        batch = rows_of(self._batch, slice(walk.fixed_batch_size(self.model)))
        if self._files is None:  # It was drawn before the model was known.
            batch = Source(batch, self.model).preprocessed(batch)
        for row in signals.measure(self.model, batch).layers:
            is_wanted = row.has_kernel or self._selection is not None
            values = {
                "deviation": row.output.deviation if is_wanted else None,
                "gradient": row.gradient and row.gradient.size,
                "inactive": row.inactive,
                "saturated": row.saturated,
            }
            for name, value in values.items():
                if value is not None and id(row.layer) in chosen:
                    logs[f"{row.name}/{name}"] = value
