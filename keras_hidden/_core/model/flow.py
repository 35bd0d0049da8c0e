"""Finds which layer feeds which, in any model, without data.

The model's `call` is traced on placeholders. What passes from layer to layer, or
through the operations of a Functional model, is followed exactly. A tensor that Python
code has computed in between is put down to the outputs of its shape that nothing has
read yet, or else to the latest of its shape, or else to all that are unread.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import keras
from keras import ops, tree

from keras_hidden._core.model import overrides, parts, probe, walk
from keras_hidden._core.typing import Layer, Tensor


@dataclasses.dataclass(eq=False)
class Step:
    """One call of a layer or an operation. A model's input has no `layer`."""

    layer: Any
    sources: list["Step"] = dataclasses.field(default_factory=list)
    readers: list["Step"] = dataclasses.field(default_factory=list)
    is_output: bool = False

    def search(self, forward: bool, stops: Callable[[Any], bool]) -> Iterator["Step"]:
        """The steps after or before this one, up to and with any layer that `stops`."""
        seen, waiting = set(), list(self.readers if forward else self.sources)
        while waiting:
            if (step := waiting.pop()) not in seen:
                seen.add(step)
                yield step
                if not stops(step.layer):
                    waiting += step.readers if forward else step.sources


class _Recorder:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        # By `id`. The tensors are kept, so that no other takes an `id` over.
        self._made: dict[int, tuple[Tensor, Step]] = {}
        self._is_inside = False

    def note(self, step: Step, outputs: Any) -> None:
        for tensor in filter(ops.is_tensor, tree.flatten(outputs)):
            self._made[id(tensor)] = tensor, step

    def makers(self, tensor: Tensor) -> list[Step]:
        if id(tensor) in self._made:
            return [self._made[id(tensor)][1]]
        made = list(self._made.values())
        alike = [step for x, step in made if tuple(x.shape) == tuple(tensor.shape)]
        unread = [step for _, step in made if not step.readers]
        return (
            [x for x in alike if not x.readers] or alike[-1:] or unread or [made[-1][1]]
        )

    def observe(self, layer: Any, call: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_inside:
            return call(*args, **kwargs)
        values = [value for key, value in kwargs.items() if "mask" not in key]
        tensors = filter(ops.is_tensor, tree.flatten([args, values]))
        sources = dict.fromkeys(step for x in tensors for step in self.makers(x))
        step = Step(layer, list(sources))
        for source in sources:
            source.readers.append(step)
        self._is_inside = True
        try:
            outputs = call(*args, **kwargs)
        finally:
            self._is_inside = False
        self.steps.append(step)
        self.note(step, outputs)
        return outputs


def _placeholders(model: Layer) -> tuple[list[Any], dict[str, Any]] | None:
    if getattr(model, "inputs", None):
        is_chain = isinstance(model, keras.Sequential)
        return [model.inputs[0] if is_chain else model.input], {}
    config = model.get_build_config() or {}
    like = functools.partial(tree.map_shape_structure, keras.KerasTensor)
    if "input_shape" in config:
        return [like(tree.lists_to_tuples(config["input_shape"]))], {}
    shapes = config.get("shapes_dict", {})
    named = {name.removesuffix("_shape"): like(one) for name, one in shapes.items()}
    return ([], named) if named else None


def _traced(model: Layer, is_step: Callable[[Layer], bool]) -> list[Step] | None:
    if (placeholders := _placeholders(model)) is None:
        return None
    recorder = _Recorder()

    def whole(call: Any, /, *args: Any, **kwargs: Any) -> Any:
        for tensor in tree.flatten([args, kwargs]):
            recorder.note(Step(None), tensor)
        outputs = call(*args, **kwargs)
        for tensor in filter(ops.is_tensor, tree.flatten(outputs)):
            for step in recorder.makers(tensor):
                step.is_output = True
        return outputs

    inside = walk.all_layers(model)
    graphs = [x for x in inside if isinstance(x, keras.Function)]
    operations = [
        x for g in graphs for x in g.operations if not isinstance(x, keras.Layer)
    ]
    observed = [x for x in inside[1:] if is_step(x) or not parts.of(x)]
    distinct = {id(x): x for x in [*observed, *operations]}.values()
    observing = overrides.each_intercepted(distinct, recorder.observe)
    with probe.apart(model), overrides.intercepted(model, whole), observing:
        try:
            keras.Operation.compute_output_spec(
                model, *placeholders[0], **placeholders[1]
            )
        except Exception:
            return None  # Its inputs are not floats, or it has no `call`.
    return recorder.steps


def steps(model: Layer, is_step: Callable[[Layer], bool]) -> list[Step]:
    """The calls of the innermost layers, and of those that `is_step` says are one.

    If the model cannot be traced, as a GAN without a `call` cannot, each model or block
    in it is traced on its own.
    """
    found = _traced(model, is_step)
    if found is not None:
        return found
    blocks = [x for x in parts.of(model).values() if parts.of(x) and not is_step(x)]
    return [step for block in blocks for step in steps(block, is_step)]
