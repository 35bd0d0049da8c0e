"""Trains one member of a bagged ensemble, and keeps it in a directory.

All that a member draws follows from the ensemble's key, its own index and the epoch. So
it ends the same, whichever members or epochs a resumed run skips.
"""

import copy
import math
import os
from typing import Any

import keras
import numpy as np
from keras import callbacks, tree

from keras_hidden._core import compat, seeds
from keras_hidden._core.arrays import as_tensor, is_text
from keras_hidden._core.data import epochs
from keras_hidden._core.data.source import Source, rows_of
from keras_hidden._core.model import optimizers, tasks
from keras_hidden._core.store import Store, fingerprint, model_settings, repeatable
from keras_hidden.uncertainty._runner import build

NAMES = r"member-\d+\.(json|npz)"
# Keras's callbacks that change what is learned. The others only watch.
_STEERING = (
    callbacks.EarlyStopping,
    callbacks.LearningRateScheduler,
    callbacks.ReduceLROnPlateau,
)


class Plan:
    """What all members share: the data, and the options of `fit`.

    Attributes:
        order: The rows, in the order that draws refer to.
    """

    def __init__(self, arrays: Any, batch_size: int, options: dict[str, Any]) -> None:
        self.arrays, self.batch_size, self.options = arrays, batch_size, dict(options)
        given = self.options.pop("callbacks", None) or []
        if isinstance(given, callbacks.CallbackList):
            given = given.callbacks
        self.callbacks = tree.flatten(given)
        self.has_backup = any(
            isinstance(one, callbacks.BackupAndRestore) for one in self.callbacks
        )
        self.order = np.arange(len(tree.flatten(arrays)[0]))
        self._row_digests: list[str] | None = None

    def sort_rows(self) -> None:
        """Makes `order` the same however a dataset shuffles, so that a run resumes."""
        parts = tree.flatten(self.arrays)
        digests = [
            fingerprint.digest([fingerprint.of_array(p[row, None]) for p in parts])
            for row in self.order
        ]
        self.order, self._row_digests = np.argsort(digests), sorted(digests)

    def settings(self, model: keras.Model, inputs: Any) -> dict[str, Any]:
        """What tells this training from another. `model` is a new one."""
        with repeatable.seeded(0):
            build(model, inputs)
        describe = fingerprint.Describer().describe
        options = dict(self.options)
        validation = options.get("validation_data")
        if isinstance(validation, tuple | list):
            parts = tree.flatten(validation)
            options["validation_data"] = list(map(fingerprint.of_array, parts))
        elif validation is not None:
            options["validation_data"] = "batches"  # Reading could use them up.
        steering = [
            model_settings.of_arguments(one)
            for one in self.callbacks
            if isinstance(one, _STEERING)
            or type(one).__module__.startswith("keras_hidden.")
        ]
        return {
            "data": fingerprint.digest(self._row_digests or describe(self.arrays)),
            "model": model_settings.of_model(model),
            "batch_size": self.batch_size,
            "callbacks": {str(index): one for index, one in enumerate(steering)},
            **describe(options),
        }


class Member:
    def __init__(self, model: keras.Model, plan: Plan, key: int, index: int) -> None:
        self.model, self._plan, self._name = model, plan, f"member-{index}"
        self._key = seeds.make_key("member", key, index)
        states = filter(compat.is_seed_state, model.variables)
        self._first_seeds = [(state, state.numpy().tolist()) for state in states]

    def rows(self) -> np.ndarray:
        """Its draws. This generator's sequence is frozen, so it outlives an upgrade."""
        order = self._plan.order
        random = np.random.RandomState(self._key)
        return order[random.randint(len(order), size=len(order), dtype="int64")]

    def train(self, run: str, verbose: int) -> None:
        """`run` is a name that only runs with the same draws and settings share."""
        plan = self._plan
        resample = _Resample(plan.arrays, self.rows(), plan.batch_size, self._key)
        own = [_own_copy(one, self._name, run) for one in plan.callbacks]
        data = resample
        if tasks.is_task(self.model):
            # Its `fit` takes no `PyDataset`.
            data = epochs.prefetched(Source(resample).dataset())
        with repeatable.seeded(self._key):
            self.model.fit(
                data,
                shuffle=False,
                callbacks=[_EpochSeeds(resample, self._first_seeds, self._key), *own],
                verbose=verbose,
                **plan.options,
            )
        if any(_has_nan(weight.numpy()) for weight in self.model.trainable_weights):
            cure = "Lower the learning rate, or scale the inputs."
            if any(map(_has_nan, tree.flatten(plan.arrays))):
                cure = "`data` contains NaN. Drop or fill in those examples."
            raise ValueError(f"Training gave {self._name} weights that are NaN. {cure}")

    def _variables(self) -> list[keras.Variable]:
        optimizers.build(self.model)
        return optimizers.all_variables(self.model)

    def save(self, store: Store) -> None:
        """The record goes last, since it says that the member is finished."""
        store.remove(f"{self._name}.json")
        store.write_arrays(f"{self._name}.npz", [v.numpy() for v in self._variables()])
        history = self.model.history
        record = {
            "epoch": history.epoch,
            "history": history.history,
            "params": history.params,
        }
        plain = tree.map_structure(lambda value: np.asarray(value).tolist(), record)
        store.write(f"{self._name}.json", plain)

    def load(self, store: Store) -> bool:
        """Whether the directory had it. If not, it must be able to take it."""
        record = store.read(f"{self._name}.json", "epoch", "history", "params")
        values = record and store.read_arrays(f"{self._name}.npz", self._variables())
        if not record or not values:
            store.require_writable()
            return False
        optimizers.restore(self.model, values)
        history = callbacks.History()
        history.set_model(self.model)
        history.set_params(record["params"])
        history.epoch, history.history = record["epoch"], record["history"]
        self.model.history = history
        return True


def _has_nan(array: np.ndarray) -> bool:
    return array.dtype.kind in "fV" and bool(np.isnan(array).any())


def _own_copy(callback: Any, member: str, run: str) -> Any:
    """A copy that writes where no other member does."""

    def marked(path: str) -> str:
        folder, name = os.path.split(path)
        return os.path.join(folder, f"{member}-{name}")

    own = copy.copy(callback)
    if isinstance(own, callbacks.BackupAndRestore):
        # A backup from other draws has seen rows that count as unseen here.
        folder = os.path.join(own.backup_dir, f"{member}-{run}")
        options = own.save_freq, own.double_checkpoint, own.delete_checkpoint
        callbacks.BackupAndRestore.__init__(own, folder, *options)
    elif isinstance(own, callbacks.ModelCheckpoint):
        own.filepath = marked(own.filepath)
    elif isinstance(own, callbacks.CSVLogger):
        own.filename = marked(own.filename)
    elif isinstance(own, callbacks.TensorBoard):
        own.log_dir = os.path.join(own.log_dir, member)
    return own


class _Resample(keras.utils.PyDataset):
    """Batches of the drawn rows, without a copy of the data."""

    def __init__(self, arrays: Any, rows: np.ndarray, size: int, key: int) -> None:
        super().__init__()
        self._arrays, self._size, self._key = arrays, size, key
        self._drawn = self._rows = rows

    def __len__(self) -> int:
        return math.ceil(len(self._rows) / self._size)

    def __getitem__(self, index: int) -> Any:
        batch = rows_of(self._arrays, self._rows[index * self._size :][: self._size])
        # Keras takes no NumPy strings from a dataset, and no list of inputs.
        batch = tree.map_structure(lambda x: as_tensor(x) if is_text(x) else x, batch)
        return tree.lists_to_tuples(batch)

    def shuffle_for(self, epoch: int) -> None:
        random = np.random.RandomState(seeds.make_key("order", self._key, epoch))
        self._rows = random.permutation(self._drawn)


class _EpochSeeds(callbacks.Callback):
    """Sets each epoch's order and dropout seeds, which Keras's backups leave out."""

    def __init__(self, resample: _Resample, first_seeds: list[Any], key: int) -> None:
        super().__init__()
        self._resample, self._first_seeds, self._key = resample, first_seeds, key

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._resample.shuffle_for(epoch)
        # On JAX, reading `model` first makes its variables the ones in use.
        if self._first_seeds and self.model is not None:
            for state, first in self._first_seeds:
                seed = seeds.make_key("masks", self._key, epoch, *first)
                state.assign(np.array([seed, 0], state.dtype))
