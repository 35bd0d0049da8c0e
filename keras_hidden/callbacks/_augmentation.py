"""Keeps a stream's epoch in step with that of `fit`."""

from typing import Any

import keras

from keras_hidden._core import checks, tensorflow_glue
from keras_hidden._core.data import epochs
from keras_hidden.augment import Augmentation


class AugmentationScheduler(keras.callbacks.Callback):
    """Makes the pass over a stream in epoch `n` of `fit` the stream's epoch `n`.

    A stream counts its own passes, and its schedules and draws follow that count. A
    look at the data, as LSUV takes, puts it ahead of `fit`, and a resumed run starts
    it behind. With this callback, a resumed run gets the batches of an unbroken one.
    Streams that this one reads from follow too.

    Args:
        source: The dataset that `stream` gave. If you have changed it since, as by
            `map` or `repeat`, give the layer whose `stream` you called.

    Example:
        >>> noise = kh.augment.GaussianNoise(lambda epoch: 1.0 if epoch < 5 else 0.0)
        >>> train = noise.stream((np.zeros((4, 2)), np.zeros(4)))
        >>> model = keras.Sequential([keras.layers.Dense(1)])
        >>> model.compile("sgd", "mse")
        >>> options = {"callbacks": [kh.callbacks.AugmentationScheduler(train)]}
        >>> options |= {"initial_epoch": 5, "epochs": 6, "shuffle": False}
        >>> model.fit(train, verbose=0, **options).history["loss"]
        [0.0]
    """

    def __init__(self, source: Any) -> None:
        super().__init__()
        is_stream = tensorflow_glue.is_dataset(source) and epochs.positions(source)
        if not (is_stream or isinstance(source, Augmentation)):
            rule = "a training stream as `stream` gave it, or the layer that made it"
            raise checks.invalid("source", rule, source)
        self._positions = epochs.positions(source)
        self._epoch: int | None = None

    def on_train_begin(self, logs: Any = None) -> None:
        if not self._positions:
            raise ValueError(
                "AugmentationScheduler was given a layer without a training stream. "
                "Give it the layer whose `stream` you called, not one of its members."
            )
        steps, lengths = self.params.get("steps"), [p.length for p in self._positions]
        if steps and None not in lengths and steps not in lengths:
            raise ValueError(
                f"An epoch of `fit` has {steps} steps, but a pass over the stream has "
                f"{lengths[-1]}, so the two cannot be kept in step. Batch before "
                "`stream`, and leave out `steps_per_epoch` or set it to that length."
            )

    def _set(self, epoch: int) -> None:
        for position in self._positions:
            for passes in position.passes:
                passes.set(epoch)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch
        self._set(epoch)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        # Again, as a later callback may have looked at the stream meanwhile.
        if self._epoch is not None:
            self._set(self._epoch)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        # The pass has its number. The next may be prefetched before its epoch begins.
        if self._epoch is not None:
            self._set(self._epoch + 1)
            self._epoch = None
