"""How well a model does on some examples, against one that ignores its inputs."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_hidden._core.arrays import as_array
from keras_hidden._core.data.source import Examples, concatenate, length, rows_of
from keras_hidden._core.model import probe, walk
from keras_hidden._core.typing import Layer
from keras_hidden.advice._outputs import Output


@dataclasses.dataclass(frozen=True)
class Score:
    """One output on some examples.

    Attributes:
        labels, values: The examples' labels, and what the model gave.
        loss: The compiled loss without penalties; NaN if that is unknown.
        guessing: The same for the best constant prediction.
        weights: The examples' weights, with 0 for padding, or `None`.
    """

    output: Output
    labels: Any
    values: np.ndarray
    loss: float = np.nan
    guessing: float = np.nan
    weights: Any = None

    @property
    def skill(self) -> float:
        """1 for no loss, 0 for that of guessing, and NaN if that is unknown."""
        return 1 - self.loss / self.guessing if self.guessing > 0 else np.nan


def predict(
    model: keras.Model, inputs: Any, batch_size: int, by_batch: Sequence[Layer] = ()
) -> tuple[list[np.ndarray], list[np.ndarray | None]]:
    """Each output and its mask. Only `by_batch` use the batch's own statistics."""
    masks, count, parts = probe.MaskReader(), length(inputs), []

    def with_masks(outputs: Any) -> Any:
        leaves = tree.flatten(outputs)
        pair = leaves, [masks.read(one) if one.ndim > 2 else None for one in leaves]
        return tree.map_structure(lambda x: x if x is None else as_array(x), pair)

    batch_size = walk.fixed_batch_size(model) or min(batch_size, count)
    for start in range(0, count, batch_size):
        # The last batch is filled up, for the sake of its statistics.
        batch = rows_of(inputs, np.arange(start, start + batch_size) % count)
        with probe.Draft():
            parts.append(probe.run(model, batch, by_batch=by_batch, finish=with_masks))
    return rows_of(concatenate(parts), slice(count))


def score(
    outputs: Sequence[Output],
    examples: Examples,
    batch_size: int,
    by_batch: Sequence[Layer] = (),
) -> list[Score]:
    scores = []
    predicted = predict(outputs[0].model, examples.inputs, batch_size, by_batch)
    for output, values, mask in zip(outputs, *predicted, strict=True):
        labels, weights = map(output.part_of, examples[1:])
        found = Score(output, labels, values)
        if output.is_compared and labels is not None:
            if mask is not None and (weights is None or weights.shape == mask.shape):
                weights = mask * (1.0 if weights is None else weights)
            loss, guessing = output.loss_on(labels, values, weights), np.nan
            guess = dataclasses.replace(output, values=values).guess(labels, weights)
            if guess is not None:
                guesses = np.broadcast_to(guess, values.shape)
                guessing = output.loss_on(labels, guesses, weights)
            found = dataclasses.replace(
                found, loss=loss, guessing=guessing, weights=weights
            )
        scores.append(found)
    return scores


def skill(scores: Sequence[Score]) -> float:
    """The skill of the output that has learned most; NaN if none is known."""
    known = [one.skill for one in scores if not np.isnan(one.skill)]
    return max(known, default=np.nan)


def probabilities(score: Score) -> np.ndarray:
    """A row for each example, pixel or token, if the output has a `reading`."""
    reading = score.output.reading
    assert reading is not None
    values = as_array(reading.tensor(score.values, vote=False))
    values = np.moveaxis(values, reading.axis, -1)
    values = values.reshape(-1, values.shape[-1])
    return np.hstack([1 - values, values]) if values.shape[1] == 1 else values
