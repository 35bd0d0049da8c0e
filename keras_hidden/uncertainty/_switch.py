"""Turns a model's dropout on, and everything else off.

`training=True` cannot do this: given to one layer, it reaches all later ones. So
each layer's `call` is handed its own flag, past Keras's bookkeeping.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import keras
from keras import layers as stock
from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.model import (
    branch_dropping,
    layer_kinds,
    overrides,
    parts,
    walk,
)
from keras_hidden._core.model.layer_kinds import STOCK_DROPOUT, DropRate
from keras_hidden._core.typing import Layer, Tensor

# Multi-head attention holds a `Dropout`. `LSTM` and `GRU` drop by themselves on
# cuDNN, and all other recurrent layers leave it to their cells.
_FUSED = (stock.Attention, stock.LSTM, stock.GRU)


class Switch:
    """Which layers of a built model draw masks.

    Args:
        model: The model.
        selection: The ids of the layers that may draw, or `None` for all dropout.

    Attributes:
        layers: All layers of the model.
        on: Those that drop at a rate above 0.
        custom: The layers of the user's own classes that are to run as in training.
        unknown: Layers of such classes that might be dropout, and stay off.
    """

    def __init__(self, model: Layer, selection: set[int] | None) -> None:
        self.layers = walk.all_layers(model)
        chosen = [x for x in self.layers if selection is None or id(x) in selection]
        self.on = [layer for layer in chosen if any(_rates(layer))]
        others = [x for x in chosen if _is_custom(x) and not _rates(x)]
        self.custom = [] if selection is None else others
        self.unknown = [x for x in others if selection is None and walk.generators(x)]
        # JAX cannot compile stochastic depth that has no generator, and some such
        # layers fail in half precision. So our formula runs in their place.
        unseeded = [x for x in self.on if not walk.generators(x)]
        rates = {id(x): branch_dropping.foreign_depth_rate(x) for x in unseeded}
        self._depth_rates = {key: rate for key, rate in rates.items() if rate}
        # The runner's scope seeds it, as it does any generator outside the model.
        self._generator = keras.random.SeedGenerator(0) if self._depth_rates else None

    def fingerprint(self) -> tuple[Any, ...]:
        """All that a trace takes from these layers as a Python constant."""
        return (
            [(id(layer), layer.dtype_policy.name) for layer in self.layers],
            [id(layer) for layer in self.on + self.custom],
            [_rates(layer) for layer in self.on if not isinstance(layer, DropRate)],
        )

    @contextlib.contextmanager
    def applied(self) -> Iterator[set[int]]:
        """Gives the ids of dropout layers that are on and have not been called yet."""
        active = {id(layer) for layer in self.on + self.custom}
        training = {id(x) for x in self.on + self.custom if not _is_ours(x)}
        waiting = {id(layer) for layer in self.on if _is_plain(layer)}

        def run(layer: Layer, call: Callable, *args: Any, **kwargs: Any) -> Any:
            waiting.discard(id(layer))
            bound = inspect.signature(call).bind(*args, **kwargs)
            if id(layer) in self._depth_rates:
                return self._drop_branch(layer, bound.args[0])
            if "training" in bound.signature.parameters:
                bound.arguments["training"] = id(layer) in training
            return call(*bound.args, **bound.kwargs)

        with contextlib.ExitStack() as stack:
            for layer in self.layers:
                if isinstance(layer, DropRate) and id(layer) in active:
                    stack.enter_context(layer_kinds.dropping(layer))
                if layer_kinds.takes_training(layer) or isinstance(
                    layer, STOCK_DROPOUT
                ):
                    function = functools.partial(run, layer)
                    stack.enter_context(overrides.intercepted(layer, function))
            yield waiting

    def _drop_branch(self, layer: Layer, branch: Tensor) -> Tensor:
        rate = ops.convert_to_tensor(self._depth_rates[id(layer)], "float32")
        return branch_dropping.drop_examples(branch, rate, self._generator)

    def drawing_each_step(self) -> list[keras.random.SeedGenerator]:
        """The generators of dropout layers that a user's recurrent cell calls."""
        cells = [x.cell for x in self.layers if isinstance(x, stock.RNN)]
        inside = {
            id(layer)
            for cell in cells
            if isinstance(cell, keras.Layer) and not _is_ours(cell)
            for layer in walk.all_layers(cell)
            if not _is_stock_cell(layer)
        }
        active = [x for x in self.on + self.custom if id(x) in inside]
        return [generator for layer in active for generator in walk.generators(layer)]


def _rates(layer: Layer) -> list[float]:
    """Empty for a layer that is not dropout."""
    if isinstance(layer, DropRate):
        return [float(layer.current_rate.numpy())]
    if isinstance(layer, STOCK_DROPOUT):
        return [layer.rate]
    if (rate := branch_dropping.declared_depth_rate(layer)) is not None:
        return [rate]
    if _is_ours(layer) or not (isinstance(layer, _FUSED) or _is_stock_cell(layer)):
        return []
    rates = [getattr(layer, name, 0) for name in ("dropout", "recurrent_dropout")]
    return [rate for rate in rates if checks.is_number(rate)]


def _is_plain(layer: Layer) -> bool:
    """Whether it is another package's layer that does nothing but drop."""
    is_depth = branch_dropping.declared_depth_rate(layer) is not None
    return is_depth or isinstance(layer, STOCK_DROPOUT)


def _is_stock_cell(layer: Layer) -> bool:
    return hasattr(layer, "reset_recurrent_dropout_mask")


def _package(kind: type) -> str:
    return kind.__module__.partition(".")[0]


def _is_ours(layer: Layer) -> bool:
    return "keras_hidden" in map(_package, parts.original_class(layer).__mro__)


def _is_custom(layer: Layer) -> bool:
    if _package(parts.original_class(layer)) == "keras" or _is_ours(layer):
        return False
    return layer_kinds.takes_training(layer) and not layer_kinds.uses_batch_statistics(
        layer
    )
