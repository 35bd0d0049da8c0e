"""Trains one compiled model over and over, each time as if it were new."""

from collections.abc import Callable, Sequence

import keras
import numpy as np
import tensorflow as tf

from harness.data import Data, Split
from harness.study import Record

_CHUNK = 250


def momentum_sgd(learning_rate: object) -> keras.Optimizer:
    return keras.optimizers.SGD(learning_rate, momentum=0.9)


class Learner:
    """A classifier of logits whose learning rate falls to 0 along a cosine.

    Tracing a step takes as long as a small run, so the model is compiled once, and
    `restart` gives it the variables of a newly built one.

    Args:
        build: Makes the model.
        data: What it learns and is scored on.
        epochs, batch_size: Those of a run. Every batch is full.
        optimizer: Makes one from a learning rate.
        points: How often a run is scored on the validation set.
        xla: Whether to compile with it. On a CPU it slows convolutions down.
        stepwise: Whether callbacks must see every step.
    """

    def __init__(
        self,
        build: Callable[[], keras.Model],
        data: Data,
        epochs: int,
        batch_size: int,
        *,
        optimizer: Callable[..., keras.Optimizer] = keras.optimizers.Adam,
        points: int = 10,
        xla: bool = False,
        stepwise: bool = False,
    ) -> None:
        self.build, self.data, self.epochs = build, data, epochs
        self.batch_size = min(batch_size, len(data.train.y))
        steps = epochs * len(data.train.y) // self.batch_size
        self.points = min(points, steps)
        self.steps = steps - steps % self.points
        self.model = build()
        self._peak = keras.Variable(0.0, trainable=False)
        schedule = keras.optimizers.schedules.CosineDecay(self._peak, self.steps)
        self.model.compile(
            optimizer(schedule),
            keras.losses.CategoricalCrossentropy(from_logits=True),
            jit_compile=xla,
            steps_per_execution=1 if stepwise else self.steps // self.points,
        )
        self.model.optimizer.build(self.model.trainable_variables)
        self._unused = [one.numpy() for one in self.model.optimizer.variables]

    def restart(self, learning_rate: float, seed: int) -> None:
        """Draws the weights and the state of every random layer from `seed`."""
        keras.utils.set_random_seed(seed)
        metrics = set(map(id, self.model.metrics_variables))
        variables = [one for one in self.model.variables if id(one) not in metrics]
        for variable, new in zip(variables, self.build().variables, strict=True):
            variable.assign(new)
        self.model.optimizer.set_weights(self._unused)
        self._peak.assign(learning_rate)

    def examples(self) -> tuple[np.ndarray, np.ndarray]:
        """The training set, with one-hot labels."""
        x, y = self.data.train
        return x, np.eye(self.data.classes, dtype="float32")[y]

    def fit(
        self,
        seed: int,
        batches: tf.data.Dataset | None = None,
        callbacks: Sequence[keras.callbacks.Callback] = (),
    ) -> Record:
        """Trains on endless `batches`, or on the examples in an order from `seed`.

        Returns:
            The last accuracies in percent, and the `curve` of those on validation.
        """
        if batches is None:
            rows = tf.data.Dataset.from_tensor_slices(self.examples())
            rows = rows.shuffle(len(rows), seed).repeat()
            batches = rows.batch(self.batch_size, drop_remainder=True)
        # The tuner sleeps ever longer, and the end of `fit` waits for it to wake.
        options = tf.data.Options()
        options.autotune.enabled = False
        curve: list[float] = []
        score = keras.callbacks.LambdaCallback(
            on_epoch_end=lambda *_: curve.append(self.accuracy(self.data.validation))
        )
        history = self.model.fit(
            batches.with_options(options),
            epochs=self.points,
            steps_per_epoch=self.steps // self.points,
            callbacks=[*callbacks, score],
            shuffle=False,
            verbose=0,
        )
        return {
            "train": self.accuracy(self.data.train.take(slice(2000))),
            "validation": curve[-1],
            "test": self.accuracy(self.data.test),
            "curve": curve,
            "history": history.history,
        }

    def run(self, learning_rate: float, seed: int) -> Record:
        self.restart(learning_rate, seed)
        return self.fit(seed)

    def logits(self, x: np.ndarray) -> np.ndarray:
        # Chunks of one size need one trace.
        padded = x[np.arange(len(x) + -len(x) % _CHUNK) % len(x)]
        chunks = np.split(padded, len(padded) // _CHUNK)
        return np.concatenate([*map(self.model.predict_on_batch, chunks)])[: len(x)]

    def accuracy(self, split: Split) -> float:
        return 100 * float(np.mean(self.logits(split.x).argmax(1) == split.y))
