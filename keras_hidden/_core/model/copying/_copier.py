"""Walks a model, and makes or edits the counterpart of each layer."""

import collections
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
from keras import layers

from keras_hidden._core import compat
from keras_hidden._core.model import overrides, parts, walk
from keras_hidden._core.model.copying import (
    _attributes,
    _edits,
    _graphs,
    _remaking,
    _state,
)
from keras_hidden._core.model.copying._comparing import (
    build_like,
    has_same_parts,
    is_alike,
    was_changed_by_hand,
)
from keras_hidden._core.model.copying._surrounded import Insertion, Surrounded
from keras_hidden._core.model.layer_kinds import CombinesModels
from keras_hidden._core.typing import Layer


class Swap(NamedTuple):
    """A layer for the copy, and the one whose weights it is to get."""

    layer: Layer
    source: Layer

    @classmethod
    def like(cls, built: Layer) -> "Swap":
        return cls(_remaking.fresh(built), built)


class _Copier:
    """All its tables go by the `id` of a layer, or of a weight, of the original."""

    def __init__(
        self,
        swaps: dict[int, Swap],
        insertions: dict[int, Insertion],
        penalties: dict[int, Any],
    ) -> None:
        self._swaps, self._insertions, self._penalties = swaps, insertions, penalties
        self.copies: dict[int, Any] = {}
        self._surrounded: dict[int, Layer] = {}
        # Pairs that get their state with all that is in them, and those that do alone.
        self._whole: dict[int, _state.Pair] = {}
        self._single: dict[int, _state.Pair] = {}

    def bare(self, layer: Any) -> Any:
        """The counterpart of a layer or an operation, without what goes around it."""
        if id(layer) not in self.copies:
            self.copies[id(layer)] = self._make(layer)
        return self.copies[id(layer)]

    def _as_one(self, layer: Layer) -> Layer:
        """The counterpart with what goes around it, as a single layer."""
        if id(layer) not in self._insertions:
            return self.bare(layer)
        if id(layer) not in self._surrounded:
            before, after, _ = self._insertions[id(layer)]
            options = _remaking.settings(layer)
            options["dtype"] = _remaking.float_policy(layer)
            build_like(layer, self.bare(layer))
            new = Surrounded(self.bare(layer), before, after, **options)
            new.build(_remaking.input_shape(layer))
            self._surrounded[id(layer)] = new
        return self._surrounded[id(layer)]

    def _is_touched(self, layer: Layer) -> bool:
        return id(layer) in self._swaps or id(layer) in self._insertions

    def _needs_only_config(self, layer: Layer) -> bool:
        inside = walk.all_layers(layer)
        is_ordinary = not any(
            parts.is_foreign(x) or isinstance(x, keras.Model) or _edits.edits_of(x)
            for x in inside
        )
        is_changed = any(map(self._is_touched, inside[1:]))
        return isinstance(layer, layers.Lambda) or (is_ordinary and not is_changed)

    def _make(self, old: Any) -> Any:
        if not isinstance(old, keras.Layer):
            return _remaking.fresh(old)
        is_container = parts.is_plain_container(old)
        is_simple = not is_container and self._needs_only_config(old)
        if id(old) in self._swaps or is_simple:
            new, source = self._swaps.get(id(old)) or Swap.like(old)
            self._whole[id(old)] = source, new
            return new
        new = None if is_container else _remaking.construct(old, self._as_one)
        if new is not None and has_same_parts(old, new):
            self._edit(old, new)
            return new
        new = self._put_together(old) if is_container else self._assemble(old)
        _state.transfer_settings(old, new)
        self._single[id(old)] = old, new
        return new

    def _put_together(self, old: Layer) -> Layer:
        new = _graphs.put_together(old, self.bare, self._as_one, self._insertions)
        if type(new) is not type(old):
            _attributes.fill(old, new, self.bare)
        return new

    def _assemble(self, old: Layer) -> Layer:
        """Makes the counterpart from those of its layers, without its constructor."""
        if walk.has_graph(old):
            # Each slot stays one layer, so that the edits can be replayed.
            new = _graphs.put_together(old, self._as_one, self._as_one, {})
        else:
            new = _attributes.blank(old)
        _attributes.fill(old, new, self._as_one)
        earlier = _edits.edits_of(old)
        edits = _edits.Edits(earlier.replaced | earlier.entered)
        for slot, part in parts.of(old).items():
            build_like(part, self._as_one(part))
            if any(map(self._is_changed, walk.all_layers(part))):
                edits.replaced.add(slot)
        edits.is_penalized = self._penalize(old, new)
        if _remaking.may_load(old):
            _edits.keep(new, edits)
        return new

    def _is_changed(self, layer: Layer) -> bool:
        weights = map(id, compat.own_parameters(layer))
        return self._is_touched(layer) or not self._penalties.keys().isdisjoint(weights)

    def _edit(self, old: Layer, new: Layer) -> bool:
        """Brings what a constructor has made into line. Tells if that took any edit."""
        self.copies[id(old)] = new
        self._single[id(old)] = old, new
        _state.transfer_settings(old, new)
        edits, earlier, held = _edits.Edits(), _edits.edits_of(old), parts.of(new)
        for slot, part in parts.of(old).items():
            made = held.get(slot)
            if made is None:
                continue  # It has no weights, and the first call makes it.
            if made is self._surrounded.get(id(part), self.copies.get(id(part))):
                build_like(part, made)  # It was an argument, or is held twice.
            elif (
                self._is_touched(part)
                or id(part) in self.copies
                or slot in earlier.replaced
                or was_changed_by_hand(part, made)
            ):
                if self._replace(part, made):
                    edits.replaced.add(slot)
            elif self._edit(part, made):
                edits.entered.add(slot)
        if not compat.has_own_build(old):
            compat.copy_records(old, new)  # All that it had to build were its layers.
        edits.is_penalized = self._penalize(old, new)
        _edits.keep(new, edits)
        return bool(edits)

    def _replace(self, old: Layer, made: Layer) -> bool:
        """Turns `made` into the counterpart. Tells if it has become something else."""
        replacement = self._as_one(old)
        build_like(old, replacement)
        is_edit = not is_alike(replacement, made)
        compat.become(made, replacement)
        table = self._surrounded if id(old) in self._surrounded else self.copies
        table[id(old)] = made
        return is_edit

    def _penalize(self, old: Layer, new: Layer) -> bool:
        weights = compat.own_parameters(old)
        is_wanted = any(id(weight) in self._penalties for weight in weights)
        if not (is_wanted or _edits.edits_of(old).is_penalized):
            return False
        for source, target in zip(weights, compat.own_parameters(new), strict=True):
            target.regularizer = self._penalties.get(id(source), source.regularizer)
        return True

    def finish(self) -> None:
        """Copies the state, once every layer is built."""
        pairs = list(self._single.values())
        for source, new in self._whole.values():
            pairs += _state.pairs_within(source, new)
        _state.transfer(pairs)


def _tied_layers(model: Layer) -> set[int]:
    """The layers with a weight that another layer holds too, and would go on using."""
    everything = walk.all_layers(model)
    owned = (weight for layer in everything for weight in compat.own_weights(layer))
    shared = {
        key for key, count in collections.Counter(map(id, owned)).items() if count > 1
    }
    return {id(x) for x in everything if shared and shared & set(map(id, x.weights))}


def copy(
    model: Layer,
    chosen: Sequence[Layer] = (),
    swap: Callable[[Layer], Swap] = Swap.like,
    *,
    insertions: dict[int, Insertion] | None = None,
    penalties: dict[int, Any] | None = None,
) -> Any:
    """A model or a layer. It shares no layer or weight, and is compiled alike.

    Args:
        model: The original.
        chosen: Layers in it that are to be swapped.
        swap: Gives what takes the place of one of those.
        insertions: New layers, by the `id` of the layer that they go around.
        penalties: New regularizers, by the `id` of a weight of a user's layer.
    """
    insertions, tied = insertions or {}, _tied_layers(model)
    swaps = {id(layer): swap(layer) for layer in chosen if id(layer) not in tied}
    possible = {key: one for key, one in insertions.items() if key not in tied}
    copier = _Copier(swaps, possible, penalties or {})
    result = copier.bare(model)
    build_like(model, result)
    if isinstance(model, keras.Model) and result.built:
        compat.copy_records(model, result)  # Exports ask whether it has been called.
    copier.finish()
    wanted = {*map(id, chosen), *insertions}
    if missed := wanted - (copier.copies.keys() - tied):
        names = [x.name for x in walk.all_layers(model) if id(x) in missed]
        message = (
            f"The layers {names} are out of reach: another layer holds their weights "
            "too, or no attribute leads to them. Change them in their class."
        )
        if missed == wanted and not penalties:
            raise ValueError(message)
        warnings.warn(message, stacklevel=3)
    if isinstance(model, CombinesModels):
        # A member's compiled loss tells what its outputs mean.
        for member in parts.of(model).values():
            if getattr(member, "compiled", False):
                _state.compile_like(member, copier.bare(member))
    if isinstance(model, keras.Model) and model.compiled:
        _attributes.fill_from_compile(model, result, copier.bare)
        _state.compile_like(model, result)
    return result


def uncompiled(model: keras.Model) -> keras.Model:
    """A copy for the caller to compile."""
    with overrides.replaced(model, "compiled", False):
        return copy(model)
