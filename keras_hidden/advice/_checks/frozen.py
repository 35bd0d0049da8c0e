"""Finds layers that `fit` does not train, though they are meant to."""

import inspect
from collections.abc import Iterator

from keras_hidden._core import compat
from keras_hidden._core.model import layer_kinds, restart, tasks, walk
from keras_hidden._core.typing import Layer
from keras_hidden.advice import _lines
from keras_hidden.advice._evidence import Evidence
from keras_hidden.advice._report import Finding

# Twins of so many layers are enough to tell that a whole base is untrained.
_MOST_TRIED = 8


def _untrained(frozen: list[Layer]) -> list[Layer]:
    if learned := [index for index, x in enumerate(frozen) if restart.has_learned(x)]:
        # What comes before belongs to a pretrained base. A kernel without a bias may
        # too, and does not show its training.
        after = frozen[learned[-1] + 1 :]
        frozen = [layer for layer in after if getattr(layer, "bias", None) is not None]
    with_kernels = [x for x in frozen if any(len(w.shape) > 1 for w in x.weights)]
    return list(filter(restart.is_untrained, with_kernels[-_MOST_TRIED:]))


def _unfreezing(case: Evidence, layers: list[Layer]) -> str:
    """For the outermost blocks around these in which nothing frozen has learned."""
    learned = {id(layer) for layer in _frozen(case) if restart.has_learned(layer)}
    learned -= set(map(id, layers))
    wanted, statements = set(map(id, layers)), []
    for block in walk.all_layers(case.model):
        inside = set(map(id, walk.all_layers(block)))
        if wanted & inside and not learned & inside:
            wanted -= inside
            name = _lines.reference(case.model, block)
            # On TensorFlow, setting the value that it has does not reach its layers.
            values = (False, True) if block.trainable else (True,)
            statements += [name and f"{name}.trainable = {one}" for one in values]
    by_hand = "Set `trainable = True` on those layers, and compile again."
    return _lines.join(*statements, _lines.recompile(case), by_hand=by_hand)


def _frozen(case: Evidence) -> list[Layer]:
    """In the order of their calls. One that holds layers too comes first."""
    places = {
        id(part): index
        for index, row in enumerate(case.measured.layers)
        for part in walk.all_layers(row.layer)
    }
    return [
        layer
        for layer in sorted(
            walk.all_layers(case.model), key=lambda x: places.get(id(x), -1)
        )
        if (own := compat.own_parameters(layer)) and not any(w.trainable for w in own)
    ]


def frozen_model(case: Evidence) -> Iterator[Finding]:
    model, frozen = case.model, _frozen(case)
    untrained = _untrained(frozen)
    has_own_step = tasks.has_own(model, "train_step")
    is_for_training = getattr(model, "optimizer", None) is not None
    if frozen and not model.trainable_weights and is_for_training:
        message = (
            "No weight is trainable: every layer is frozen, so `fit` changes nothing."
        )
        fix = _unfreezing(case, untrained or frozen)
        yield case.finding("frozen_model", message, fix, layers=len(frozen))
    elif untrained and is_for_training:
        inside = [(row, map(id, walk.all_layers(row.layer))) for row in case.kernels]
        ids = set(map(id, untrained))
        rows = [row for row, parts in inside if not ids.isdisjoint(parts)]
        message = (
            f"{rows[-1].label if rows else untrained[-1].name} is frozen, but has the "
            "random weights that it started with. Load its pretrained weights, or let "
            "it train."
        )
        fix = _unfreezing(case, untrained)
        yield case.finding("frozen_model", message, fix, rows, layers=len(untrained))
    elif (missed := compat.unknown_to_optimizer(model)) and not has_own_step:
        message = (
            f"{len(missed)} weights were unfrozen after the optimizer's first step, "
            "and stay as they are until the model is compiled again."
        )
        yield case.finding(
            "frozen_model", message, _lines.recompile(case), weights=len(missed)
        )


def no_training_mode(case: Evidence) -> Iterator[Finding]:
    if not tasks.lacks_training_mode(case.model):
        return
    # Its `call` may pass `training=True` itself, as for Monte Carlo dropout.
    code = getattr(inspect.unwrap(case.model.call), "__code__", None)
    if code is None or "training" in str(code.co_consts):
        return
    layers = walk.all_layers(case.model)
    idle = [x for x in layers if isinstance(x, layer_kinds.DROPOUT) and _may_drop(x)]
    if idle := [*idle, *case.training_norms]:
        message = (
            f"The `call` of {type(case.model).__name__} has no `training` argument, so "
            f"`fit` runs {idle[0].name} as in inference: dropout is off, and batch "
            "normalization ignores the batch."
        )
        fix = "# Add `training=None` to the arguments of that `call`."
        yield case.finding("no_training_mode", message, fix, layers=len(idle))


def _may_drop(layer: Layer) -> bool:
    """Attention layers hold a dropout layer even at a rate of 0."""
    rate = getattr(layer, "rate", None)
    return not isinstance(rate, int | float) or rate > 0
