"""A policy or a schedule as one array of fixed shape, and drawing steps from it.

The array is a weight, so another policy needs no new trace, and one assignment
replaces it whole even while a stream reads it. Four lists stand side by side in
its columns, each from row 0 down:

    steps         an encoded step, probability
    sub-policies  first step, number of steps
    epochs        first sub-policy, number of sub-policies, whether by budget
    header        number of epochs; below it, two numbers that name the policy
"""

import hashlib
from typing import Any

import numpy as np
from keras import ops

from keras_hidden._core import seeds
from keras_hidden._core.typing import Tensor
from keras_hidden.augment._policies import _mappings
from keras_hidden.augment._policies._drawn_steps import encode, pick
from keras_hidden.augment._policies._policy import MAX_STEPS, Policy, PolicySchedule
from keras_hidden.augment.kernels import _ops

_STEPS, _SUB_POLICIES, _EPOCHS, _HEADER = slice(0, 6), slice(6, 8), slice(8, 11), 11
# Fast AutoAugment, the largest published result, has 1,000 steps.
MIN_ROWS = 2048
MIN_SLOTS = 4


# All that have had a table. A table has its magnitudes only as parameters of the ops.
_BY_NAME: dict[tuple[float, ...], Policy | PolicySchedule] = {}


def per_epoch(policy: Policy | PolicySchedule) -> tuple[Policy, ...]:
    return policy.policies if isinstance(policy, PolicySchedule) else (policy,)


def policy_of(table: np.ndarray) -> Policy | PolicySchedule:
    """The policy that a table was made from."""
    if (policy := _BY_NAME.get(tuple(table[1:3, _HEADER].tolist()))) is None:
        raise ValueError(
            "AutoAugment was given the weights of a policy that this process has not "
            "seen. Assign that policy to `layer.policy`. A `.keras` file carries both."
        )
    return policy


def make(given: Policy | PolicySchedule, min_rows: int) -> np.ndarray:
    """The table for a policy or a schedule, with at least `min_rows` rows."""
    policies = per_epoch(given)
    steps: list[list[float]] = []
    sub_policies: list[list[int]] = []
    entries: dict[Policy, list[int]] = {}
    for policy in dict.fromkeys(policies):
        by_budget = policy.sampling == "budget"
        groups = [sum(policy.sub_policies, ())] if by_budget else policy.sub_policies
        entries[policy] = [len(sub_policies), len(groups), by_budget]
        mapping = _mappings.FOR_POLICIES[policy.mapping]
        for group in groups:
            sub_policies.append([len(steps), len(group)])
            for op, chance, magnitude in group:
                # A box-only op tosses its coins box by box instead.
                whole = float(chance > 0) if op in _ops.BOX_OPS else chance
                steps.append([*encode(mapping, op, magnitude, chance), whole])
    rows = max(min_rows, len(steps), len(sub_policies), len(policies))
    table = np.zeros((rows, _HEADER + 1), "float32")
    table[: len(steps), _STEPS] = np.reshape(steps, (-1, 6))
    table[: len(sub_policies), _SUB_POLICIES] = sub_policies
    table[: len(policies), _EPOCHS] = [entries[policy] for policy in policies]
    table[0, _HEADER] = len(policies)
    digest = hashlib.sha256(given.to_json().encode()).digest()
    # Float32 holds three bytes exactly.
    name = int.from_bytes(digest[:3]), int.from_bytes(digest[3:6])
    table[1:3, _HEADER], _BY_NAME[name] = name, given
    return table


def slots_needed(policies: tuple[Policy, ...]) -> int:
    """The most steps that can fire on one image."""
    return max(
        2 if policy.sampling == "budget" else max(map(len, policy.sub_policies))
        for policy in policies
    )


def draw_both_ways(keys: Tensor, table: Tensor, epoch: Tensor, slots: int) -> Tensor:
    """`draw` without a branch, for which a GPU would wait on the host."""
    return draw(keys, table, epoch, slots, lambda flag, a, b: ops.where(flag, a(), b()))


def draw(
    keys: Tensor, table: Tensor, epoch: Tensor, slots: int, choose: Any = ops.cond
) -> Tensor:
    """Encoded steps `(count, slots, 5)`; zeros where a step does not fire."""
    epoch = ops.minimum(epoch, ops.cast(table[0, _HEADER], "int32") - 1)
    entry = ops.cast(ops.take(table, epoch, axis=0)[_EPOCHS], "int32")
    first, choices, by_budget = ops.unstack(entry)
    one_draw = seeds.uniform_from_keys(keys, 1, "sub-policy")
    chosen = ops.take(table, first + pick(one_draw, choices), axis=0)
    start, length = ops.unstack(ops.cast(chosen[..., _SUB_POLICIES], "int32"), axis=2)

    def read(offsets: Tensor) -> Tensor:
        return ops.take(table, ops.where(offsets < length, start + offsets, 0), axis=0)

    def try_first(count: int) -> Tensor:
        offsets = np.arange(count, dtype="int32")
        passes = seeds.uniform_from_keys(keys, count, "fire") < read(offsets)[..., 5]
        return passes & (offsets < length)

    def in_order() -> Tensor:
        return ops.where(try_first(slots), np.arange(slots, dtype="int32"), length)

    def within_budget() -> Tensor:
        # Walking a shuffled list until two steps fire picks, among all that would
        # fire, the two with the highest random priority.
        most = MAX_STEPS["budget"]
        priority = seeds.uniform_from_keys(keys, most, "order")
        priority, picked = ops.top_k(ops.where(try_first(most), priority, -1.0), slots)
        # Budgets of 0, 1 and 2 have the chances 0.2, 0.3 and 0.5.
        needed = np.array([0.2, 0.5] + [1.0] * (slots - 2), "float32")
        fires = (priority >= 0) & (one_draw >= needed)
        return ops.where(fires, ops.cast(picked, "int32"), length)

    offsets = choose(by_budget > 0, within_budget, in_order)
    return ops.where((offsets < length)[..., None], read(offsets)[..., :5], 0.0)
