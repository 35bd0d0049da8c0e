"""AutoAugment: applies a published or searched policy."""

import dataclasses
from collections.abc import Collection
from typing import Any

import keras
from keras import ops

from keras_hidden._core import compat, devices, tensorflow_glue
from keras_hidden.augment._engine import (
    ImageBatch,
    Trait,
)
from keras_hidden.augment._policies import _drawn_steps, _own_ops, _policy_table
from keras_hidden.augment._policies._drawn_steps import Source
from keras_hidden.augment._policies._policy import Policy, PolicySchedule
from keras_hidden.augment._policies._policy_layer import PolicyLayer

_NO_EPOCHS = (
    "A PolicySchedule needs the epoch, which only `layer.stream(data)` knows. "
    "Elsewhere, set `layer.policy = schedule[epoch]` at the start of each epoch."
)


@dataclasses.dataclass
class _Uses:
    """What the layer has been traced for, and any later policy must fit."""

    channels: set[int] = dataclasses.field(default_factory=set)
    without_epochs: bool = False
    with_unmoved_targets: bool = False
    without_box_ops: bool = False
    is_traced: bool = False


def _names(policy: Policy | PolicySchedule) -> set[str]:
    return {
        step.op
        for one in _policy_table.per_epoch(policy)
        for sub_policy in one.sub_policies
        for step in sub_policy
        if step.probability > 0
    }


def _resolve(policy: Any) -> Policy | PolicySchedule:
    if isinstance(policy, Policy | PolicySchedule):
        return policy
    return Policy.published(policy)


@keras.saving.register_keras_serializable(package="keras_hidden")
class AutoAugment(PolicyLayer):
    """Gives each image one sub-policy of a policy, drawn uniformly.

    The policy is data to the compiled function. Assigning to `layer.policy` takes
    effect in existing models and streams, with no new trace or compile; batches
    that a stream has prefetched keep the old one.

    Args:
        policy: `"imagenet"`, `"cifar10"`, `"svhn"` or `"detection_v0"`, a `Policy`,
            or, for `stream`, a `PolicySchedule`.
        **kwargs: As for `RandAugment`.

    Example:
        >>> layer = kh.augment.AutoAugment("cifar10")
        >>> layer.policy = kh.augment.Policy([[("Invert", 1.0, None)]])
        >>> np.array(layer(np.full((1, 1, 3), 55, "uint8"))).tolist()
        [[[200, 200, 200]]]

    Reference:
        Cubuk, Zoph, Mané, Vasudevan and Le, 2018, https://arxiv.org/abs/1805.09501
    """

    _PARTS = ("policy",)

    def __init__(
        self, policy: str | Policy | PolicySchedule = "imagenet", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self._policy = _resolve(policy)
        self._uses = _Uses()
        # The ops of every policy that it has had, so that it can go back to any.
        self._ops_of_users = tuple(_own_ops.among(_names(self._policy)))
        policies = _policy_table.per_epoch(self._policy)
        self._slots = max(_policy_table.MIN_SLOTS, _policy_table.slots_needed(policies))
        table = _policy_table.make(self._policy, _policy_table.MIN_ROWS)
        self._table = self.add_weight(
            name="policy",
            shape=table.shape,
            initializer=keras.initializers.Constant(table),
            dtype="float32",
            trainable=False,
            autocast=False,
        )
        self._table_for_streams = devices.HostCopy(self._table)

    @property
    def policy(self) -> Policy | PolicySchedule:
        # `set_weights` replaces the table without telling the layer.
        with tensorflow_glue.outside_graphs():
            if (table := compat.stored_value(self._table)) is not None:
                self._policy = _policy_table.policy_of(ops.convert_to_numpy(table))
        return self._policy

    @policy.setter
    def policy(self, value: str | Policy | PolicySchedule) -> None:
        policy, rows = _resolve(value), self._table.shape[0]
        policies, names = _policy_table.per_epoch(policy), _names(policy)
        table = _policy_table.make(policy, rows)
        slots = _policy_table.slots_needed(policies)
        if len(table) > rows or slots > self._slots:
            raise ValueError(
                f"This layer has room for {rows} steps in all and {self._slots} per "
                f"sub-policy, but the policy needs {len(table)} and {slots}. Make a "
                "new layer with `AutoAugment(policy)`."
            )
        for channels in self._uses.channels:
            _drawn_steps.check_channels(names, channels)
        if isinstance(policy, PolicySchedule) and self._uses.without_epochs:
            raise ValueError(_NO_EPOCHS)
        traits = _drawn_steps.traits_of(names)
        if self._uses.without_box_ops and Trait.NEEDS_BOXES in traits:
            raise ValueError(
                "This layer is in use without box-only ops, and cannot take them up. "
                "Make a new layer with `AutoAugment(policy)`."
            )
        if self._uses.with_unmoved_targets and Trait.MOVES in traits:
            raise ValueError(
                "This layer is in use on data with masks or boxes, which the policy's "
                "geometric ops would leave behind. Make a new layer for that policy."
            )
        new = [op for op in _own_ops.among(names) if op not in self._ops_of_users]
        if new and self._uses.is_traced:
            raise ValueError(
                f"This layer is in use without {new[0]}, and cannot take it up. Make a "
                "new layer with `AutoAugment(policy)`."
            )
        kept = [op for op in self._ops_of_users if op.name not in {x.name for x in new}]
        self._ops_of_users = (*kept, *new)
        self._table.assign(table)
        self._table_for_streams.refresh()
        self._policy = policy

    def _op_names(self) -> Collection[str]:
        return _names(self.policy)

    def _own_ops(self) -> list[_own_ops.Op]:
        return list(self._ops_of_users)

    def _traits(self) -> Trait:
        follows = isinstance(self.policy, PolicySchedule)
        return super()._traits() | (Trait.FOLLOWS_EPOCHS if follows else Trait.NONE)

    def _note_unmoved_targets(self) -> None:
        self._uses.with_unmoved_targets = True

    def _source(self, images: ImageBatch) -> Source:
        if images.epoch is None and isinstance(self.policy, PolicySchedule):
            raise ValueError(_NO_EPOCHS)
        if tensorflow_glue.in_graph() or not tensorflow_glue.is_backend():
            self._uses.is_traced = True
            self._uses.channels.add(images.channels)
            self._uses.without_epochs |= images.epoch is None
            self._uses.without_box_ops |= Trait.NEEDS_BOXES not in self._traits()
        table = self._table_for_streams.read()
        draw = _policy_table.draw_both_ways if images.is_batched else _policy_table.draw
        return Source(draw, table, self._slots)

    # The policy is saved in the config, so the table's layout is free to change.

    def save_own_variables(self, store: Any) -> None:
        pass

    def load_own_variables(self, store: Any) -> None:
        pass
