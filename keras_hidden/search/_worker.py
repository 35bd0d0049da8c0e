"""Runs a search's trials in one process, all on one model."""

import dataclasses
import time
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from keras_hidden._core import seeds, tensorflow_glue
from keras_hidden._core.arrays import as_array, as_tensors
from keras_hidden._core.data import sampling
from keras_hidden._core.data.labels import class_ids
from keras_hidden._core.data.source import Source
from keras_hidden._core.lazy import tf
from keras_hidden._core.model import model_outputs, optimizers, probe, tasks, walk
from keras_hidden._core.model.losses import example_losses
from keras_hidden._core.store import repeatable
from keras_hidden.augment import AutoAugment, Compose, Policy, hooks
from keras_hidden.search import _child
from keras_hidden.search._child import ArgumentError, Child
from keras_hidden.search._examples import LabeledImages
from keras_hidden.search._result import State, Trial
from keras_hidden.training import TrainingModel


def _signature(model: keras.Model) -> list[Any]:
    """What must be equal for one model's compiled step to serve another."""
    parts = [*walk.all_layers(model), model.optimizer, model.loss]
    plain = bool | int | float | str | tuple

    def settings(part: Any) -> Any:
        items = getattr(part, "__dict__", {}).items()
        own = {k: v for k, v in items if isinstance(v, plain) and k[0] != "_"}
        return part if isinstance(part, str) else (type(part), own | {"name": None})

    return [
        *map(settings, parts),
        *(variable.shape for variable in optimizers.all_variables(model)),
    ]


_NO_POLICY = Policy([[]])
_SCORING_BATCH = 256


@dataclasses.dataclass(frozen=True)
class Setup:
    """All that a process needs for the trials of one search."""

    build_model: Callable[[], keras.Model]
    data: LabeledImages
    validation: LabeledImages | None
    ops: tuple[str, ...]
    mapping: str
    batch_size: int
    then: Any
    value_range: Any
    data_format: str | None


@dataclasses.dataclass(frozen=True)
class Job:
    """A trial to run.

    Attributes:
        trial: What is known of it beforehand.
        epochs: How long to train under its policy.
        rows: The rows of the data to train on, and to score on if there is no other.
        start: The trial whose weights it starts from; else it gets a new model.
        draws: If not 0, it scores this many augmentations of each image under its
            policy, and counts the best.
        is_kept: Whether its weights are needed later.
    """

    trial: Trial
    epochs: int
    rows: tuple[np.ndarray, np.ndarray]
    start: Trial | None = None
    draws: int = 0
    is_kept: bool = False


class Worker:
    """Its augmentation and its model are traced once, whatever the policies."""

    # Making a layer draws a seed, though these layers are given theirs with each batch.
    @repeatable.seeded(0)
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        every_op = [[(op, 1.0, 0)] for op in setup.ops]
        self._layer = AutoAugment(Policy(every_op, mapping=setup.mapping))
        form = {"value_range": setup.value_range, "data_format": setup.data_format}
        self._stages = Compose([self._layer, *hooks.check_then(setup.then)], **form)
        # What was left open has now been settled, perhaps by `then`.
        form = {name: getattr(self._stages, name) for name in form}
        policy_alone = Compose([self._layer], **form)
        first = setup.data.take(np.arange(len(setup.data))[:_SCORING_BATCH]).arrays
        # Eagerly, this can refuse the data or warn of its range.
        policy_alone(first)
        sample = self._stages(first, training=False)[0][:2]
        self._sample, self.child = np.asarray(sample, "float32"), Child()

        def plain(batch: Any, seed: Any) -> Any:
            return hooks.apply(self._stages, batch)

        def under_policy(batch: Any, seed: Any) -> Any:
            return plain(hooks.apply(policy_alone, batch, seed), None)

        def traced(function: Any, data: LabeledImages) -> Any:
            specs = (tf.TensorSpec((None, *a.shape[1:]), a.dtype) for a in data.arrays)
            seed = tf.TensorSpec((2,), tf.int64)
            return tensorflow_glue.as_graph(function, [tuple(specs), seed])

        self._scored = setup.validation or setup.data
        self._for_training = traced(
            lambda batch, seed: hooks.apply(self._stages, batch, seed), setup.data
        )
        self._plain = traced(plain, self._scored)
        self._under_policy = traced(under_policy, self._scored)

    def _build(self) -> keras.Model:
        model = self._setup.build_model()
        is_model = isinstance(model, keras.Model)
        is_compiled = is_model and model.compiled and model.loss is not None
        if not is_compiled or isinstance(model, TrainingModel):
            raise ArgumentError(
                "`build_model` must return a plain Keras model, compiled with an "
                f"optimizer and a loss. Received: {model!r}"
            )
        probe.build(model, sampling.first_inputs(Source(self._sample, model), 2))
        _child.refuse_shared_state(model, self.child.model)
        return model

    def _renew(self, key: int) -> None:
        """Starts again from what `build_model` gives."""
        model = _child.new_model(self._build, key)
        self.child.renew(model, _signature(model))

    def description(self) -> str:
        """Tells one search's model from another's, in any version of Keras."""
        optimizer = self.child.model.optimizer
        shapes = [tuple(weight.shape) for weight in self.child.model.weights]
        rate = float(np.asarray(optimizer.learning_rate))
        return f"{type(optimizer).__name__} at {rate:.4g} on weights of {shapes}"

    def check(self) -> None:
        """Lets a model that does not fit the data fail before the first trial."""
        self._renew(0)
        tasks.warn_of_own_loss(self.child.model, "A search")
        self._score(np.arange(len(self._scored))[:2], 0, 0)

    def run(
        self, job: Job, key: int, state: State | None
    ) -> tuple[Trial, State | None]:
        started, setup = time.perf_counter(), self._setup
        key = seeds.make_key(job.trial.name, key)
        try:
            if state is None or self.child.model is None:
                self._renew(key)
            if state is not None:
                self.child.restore(state)
            self._layer.policy = job.trial.policy or _NO_POLICY
            with repeatable.seeded(key):
                self._train(job.rows[0], job.epochs, key)
            rows = np.arange(len(self._scored)) if setup.validation else job.rows[1]
            outcome: dict[str, Any] = self._score(rows, job.draws, key)
            if not np.isfinite(outcome["loss"]):
                raise FloatingPointError(f"The validation loss is {outcome['loss']}.")
            state = self.child.state() if job.is_kept else None
        except ArgumentError:
            raise
        except Exception as error:
            outcome, state = {"error": _child.error_text(error)}, None
        seconds = time.perf_counter() - started
        return dataclasses.replace(job.trial, seconds=seconds, **outcome), state

    def _batches(
        self, data: LabeledImages, rows: np.ndarray, size: int, change: Any, seed: int
    ) -> Iterator[tuple[Any, ...]]:
        for start in range(0, len(rows), size):
            # The policy kernels loop over the images, which suits a CPU.
            with tf.device("CPU"):
                batch_seed = tf.constant([seed, start], tf.int64)
                batch = data.take(rows[start : start + size]).arrays
                images, *others = change(batch, batch_seed)
            yield np.asarray(images, "float32"), *map(np.asarray, others)

    def _train(self, rows: np.ndarray, epochs: int, key: int) -> None:
        data, size = self._setup.data, self._setup.batch_size
        for epoch in range(epochs):
            seed = seeds.make_key("epoch", key, epoch)
            order = np.random.RandomState(seed).permutation(rows)
            for batch in self._batches(data, order, size, self._for_training, seed):
                loss = self.child.model.train_on_batch(*batch, return_dict=True)["loss"]
                if not np.isfinite(loss):
                    raise FloatingPointError(f"The loss is {loss} in epoch {epoch}.")

    def _score(self, rows: np.ndarray, draws: int, key: int) -> dict[str, float]:
        data, change = self._scored, self._under_policy if draws else self._plain
        size, hits, losses = max(_SCORING_BATCH, self._setup.batch_size), [], []
        for draw in range(draws or 1):
            seed = seeds.make_key("draw", key, draw)
            batches = self._batches(data, rows, size, change, seed)
            parts = [self._hits_and_losses(*batch[:2]) for batch in batches]
            hit, loss = map(np.concatenate, zip(*parts, strict=True))
            hits.append(hit)
            losses.append(loss)
        weights = data.arrays[2][rows].ravel() if len(data.arrays) > 2 else None
        return {
            "accuracy": float(np.average(np.any(hits, 0), weights=weights)),
            "loss": float(np.average(np.min(losses, 0), weights=weights)),
        }

    def _hits_and_losses(
        self, images: np.ndarray, labels: np.ndarray
    ) -> tuple[Any, Any]:
        model = self.child.model
        result = model.predict_on_batch(images)
        if tasks.is_task(model):
            labels = as_array(tasks.preprocess(model, *as_tensors((images, labels)))[1])
        losses = example_losses(model.loss, labels, result)
        if result.ndim != 2:
            message = f"A search needs a classifier. Its output is {result.shape}."
            raise ArgumentError(message)
        guesses = result.argmax(1)
        if result.shape[1] == 1:
            reading = model_outputs.read_one(model, result)
            guesses = np.asarray(reading.tensor(result, vote=True))[:, 0]
        return guesses == np.asarray(class_ids(labels)), np.asarray(losses)
