"""The ops that learned augmentation chooses among, with each image's steps as data."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from keras import ops, tree

from keras_hidden._core import checks
from keras_hidden._core.seeds import Draws
from keras_hidden._core.typing import Tensor
from keras_hidden.augment._engine import (
    Batch,
    ImageBatch,
    Trait,
)
from keras_hidden.augment._policies import _drawn_steps, _mappings, _own_ops
from keras_hidden.augment._policies._policy_layer import Drawn, PolicyLayer
from keras_hidden.augment.kernels import _ops

# The papers' search space, and the scale of its magnitudes, from 0 to 10.
MAPPING = "original"
SEARCHED = tuple(op.name for op in _ops.TABLE if op.is_searched)
# A policy's sub-policies, the steps in each, and the magnitudes that a controller has.
SUB_POLICIES, STEPS, MAGNITUDES = 5, 2, 10


def check_names(names: Any) -> tuple[str, ...]:
    if names is None:
        return SEARCHED
    if not isinstance(names, list | tuple) or not names:
        raise checks.invalid("ops", "a list of the names of ops", names)
    checked = (
        _own_ops.find(one) or checks.choice("ops", one, SEARCHED) for one in names
    )
    return tuple(dict.fromkeys(checked))


def own_ops(names: Sequence[str]) -> list[_own_ops.Op]:
    return _own_ops.among(names)


class SampledOps(PolicyLayer):
    """By itself, gives each image `count` random steps, of which about half fire."""

    def __init__(
        self,
        names: Sequence[str],
        magnitudes: Sequence[float],
        count: int,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._names, self._levels, self._count = tuple(names), len(magnitudes), count
        mapping, encode = _mappings.FOR_POLICIES[MAPPING], _drawn_steps.encode
        steps = [encode(mapping, name, m) for name in names for m in magnitudes]
        self._steps = np.array(steps, "float32")

    def _op_names(self) -> Collection[str]:
        return self._names

    def _compiled_names(self) -> tuple[str, ...]:
        return tuple(name for name in _ops.IMAGE_OPS if name in self._names)

    def _traits(self) -> Trait:
        return super()._traits() | Trait.REFUSES_TARGETS

    def _apply(self, batch: Batch, draws: Draws, active: Tensor) -> Batch:
        shape = (batch.count, self._count)
        op = draws.below(shape, len(self._names))
        level = draws.below(shape, self._levels)
        fires = draws.chance(shape, 0.5) & active[:, None]
        return self.apply_steps(batch, draws, op, level, fires)

    def apply_steps(
        self, batch: Batch, draws: Draws, op: Tensor, level: Tensor, fires: Any = None
    ) -> Batch:
        """All three are `(images, count)`; the first two index names and magnitudes."""
        steps = ops.take(self._steps, op * self._levels + level, axis=0)
        if fires is not None:
            steps = ops.where(fires[..., None], steps, 0.0)
        keys = draws.keys(batch.count)
        steps = ops.reshape(steps, (-1, self._count, self._steps.shape[1]))

        def apply(images: ImageBatch) -> ImageBatch:
            if self._own_ops():
                decoded = _drawn_steps.decode(steps, keys, batch.size)
                drawn = tree.map_structure(images.per_frame, Drawn(keys, decoded))
                return self.apply(images, drawn)
            return images.run_per_example(
                _drawn_steps.apply_encoded,
                keys,
                steps,
                shared=[images.fill(self.fill_value, as_levels=True)],
                interpolation=self.interpolation,
                value_range=images.value_range,
                batched=images.is_batched,
                names=self._compiled_names(),
            )

        return batch.map_pictures(apply)
