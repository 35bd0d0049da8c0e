"""Has `keras.layers.RNN` hand whole sequences to our cells.

Its own loop tells a cell neither the padding nor the step, so padding would enter the
batch statistics. On JAX a cell could not update them or draw a mask per step, either.
The one call that a cell gets before that loop is `get_dropout_mask`. There it replaces
the loop, for this call and in this thread.
"""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

import keras
from keras import ops, tree

from keras_hidden._core import compat
from keras_hidden._core.model import overrides
from keras_hidden._core.typing import Tensor
from keras_hidden.layers._recurrent._time_loop import Loop


def _cells(rnn: keras.layers.RNN) -> list[Any]:
    is_stack = type(rnn.cell) is keras.layers.StackedRNNCells
    return list(rnn.cell.cells) if is_stack else [rnn.cell]


def _takes_sequences(cell: Any) -> bool:
    return hasattr(cell, "_takes_sequences") and cell._takes_sequences()


def _caller(depth: int) -> Any:
    """One of the running layers. `TimeDistributed` calls its layer unseen."""
    layer = next(iter(compat.running_layers()[depth:]), None)
    return layer.layer if isinstance(layer, keras.layers.TimeDistributed) else layer


def replaceable(cell: Any) -> keras.layers.RNN | None:
    """The `RNN` that is calling a method of `cell`, if the cell can take its loop."""
    rnn = _caller(0)
    has_stock_loop = getattr(type(rnn), "inner_loop", 0) is keras.layers.RNN.inner_loop
    fits = has_stock_loop and _takes_sequences(cell) and cell in _cells(rnn)
    return rnn if fits else None


def only_needs_shapes(cell: Any) -> bool:
    """Whether this is the call that `RNN` makes on stacked cells before its loop."""
    rnn = _caller(1)
    is_rnn = isinstance(rnn, keras.layers.RNN)
    return is_rnn and rnn.cell is not cell and cell in _cells(rnn)


def replace(rnn: keras.layers.RNN, cell: Any) -> None:
    """Replaces the next loop of `rnn`. In a stack, the first of our cells does so."""
    if cell is not next(filter(_takes_sequences, _cells(rnn))):
        return
    until_used = contextlib.ExitStack()

    def once(stock_loop: Callable[..., Any], **arguments: Any) -> Any:
        until_used.close()
        return _cell_by_cell(rnn, **arguments)

    until_used.enter_context(overrides.intercepted(rnn, once, "inner_loop"))


def _cell_by_cell(
    rnn: keras.layers.RNN,
    sequences: Tensor,
    initial_state: Any,
    mask: Any,
    training: bool = False,
) -> tuple[Tensor, Tensor, list[Any]]:
    """As `RNN.inner_loop`, but each cell of a stack takes all steps before the next."""
    cells, mask, wanted = _cells(rnn), tree.flatten(mask)[0], Loop.of(rnn)
    is_stack = cells[0] is not rnn.cell
    given = initial_state if is_stack else [initial_state]
    states: list[Any] = []
    for cell, before in zip(cells, given, strict=True):
        loop = wanted
        if len(states) < len(cells) - 1:
            loop = dataclasses.replace(wanted, return_sequences=True)
        if states and loop.go_backwards:
            # Outputs come in the order of the steps.
            sequences = ops.flip(sequences, axis=1)
        if _takes_sequences(cell):
            options = {"training": training, "mask": mask, "_loop": loop}
            sequences, after = cell(sequences, before, **options)
        else:
            with (
                overrides.replaced(rnn, "cell", cell),
                overrides.replaced(rnn, "return_sequences", loop.return_sequences),
            ):
                last, sequences, after = keras.layers.RNN.inner_loop(
                    rnn, sequences, before, mask, training
                )
            sequences = sequences if loop.return_sequences else last[:, None]
        states.append(tree.pack_sequence_as(before, tree.flatten(after)))
    return sequences[:, -1], sequences, states if is_stack else states[0]
