"""Applies the user's transformations in the sequences that a controller draws."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_hidden._core import processes
from keras_hidden.text._base import TextAugmenter, decode, encode


def _apply_steps(
    transformations: Sequence[Any],
    text: str,
    choices: Sequence[int],
    draws: random.Random,
) -> list[str]:
    """The text, and what each step makes of it."""
    states = [text]
    for function in (transformations[choice] for choice in choices):
        if isinstance(function, TextAugmenter):
            (result,) = function._one_each(states[-1:], draws)
        elif not isinstance(result := function(states[-1]), str):
            name = getattr(function, "__name__", function)
            raise TypeError(
                f"The transformation {name} must give a string, but gave "
                f"{result!r:.200}."
            )
        states.append(result)
    return states


def text_states(
    transformations: Sequence[Any], texts: Any, choices: np.ndarray, key: np.ndarray
) -> np.ndarray:
    """All texts as they start, then all after the first step, and so on."""
    draws = random.Random(int(key[0]))
    pairs = zip(decode(texts), choices, strict=True)
    states = [_apply_steps(transformations, text, own, draws) for text, own in pairs]
    return encode([text for step in zip(*states, strict=True) for text in step], (-1,))


class TextSequences(TextAugmenter):
    """Gives each text a sequence of transformations. `TANDA.augmenter` makes one."""

    def __init__(
        self, transformations: Sequence[Any], controller: Any, seed: int | None = None
    ) -> None:
        super().__init__(seed)
        self._transformations, self._controller = list(transformations), controller

    def _variants(
        self, texts: list[str], count: int, draws: random.Random
    ) -> list[list[str]]:
        processes.refuse_forked()
        shape = (len(texts) * count, self._controller.length)
        uniform = np.random.default_rng(draws.getrandbits(64)).random(shape)
        choices = np.reshape(self._controller.sample(uniform), (-1, count, shape[1]))
        return [
            [_apply_steps(self._transformations, text, one, draws)[-1] for one in own]
            for text, own in zip(texts, choices, strict=True)
        ]
