"""Data that a callback holds until `fit` starts."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any, Self

from keras_hidden._core import tensorflow_glue
from keras_hidden._core.data import epochs, sampling
from keras_hidden._core.data.source import Source
from keras_hidden._core.lazy import tf


class KeptData:
    """Copies share it. A dataset or a generator is pickled as its first batches.

    Args:
        data: In any form that `fit` takes.
        is_sampled: Whether only a sample of it will be read, and not all of it.
        samples: The most examples that will be read, if the user has said.
    """

    def __init__(self, data: Any, is_sampled: bool, samples: int | None) -> None:
        self.data, self._is_sampled, self._samples = data, is_sampled, samples

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self) | {"spec": None}
        if tensorflow_glue.is_dataset(self.data):
            with epochs.uncounted(self.data):
                return state | {"data": self._read(), "spec": self.data.element_spec}
        if isinstance(self.data, Iterator):
            batches = self._read()
            self.data = itertools.chain(batches, self.data)
            return state | {"data": iter(batches)}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        spec, batches = state.pop("spec"), state["data"]
        vars(self).update(state)
        if spec is not None:
            self.data = tf.data.Dataset.from_generator(
                batches.__iter__, output_signature=spec
            )

    def _read(self) -> list[Any]:
        """The batches that the function will ask for."""
        if not self._is_sampled:
            Source(self.data).require_end(
                "A pickle of this callback holds all of it. Use `take`."
            )
            return list(self.data)
        batches: list[Any] = []

        def recorded() -> Iterator[Any]:
            for batch in self.data:
                batches.append(batch)
                yield batch

        # What is wrong with the data is for `fit` to say, as without the pickle.
        with contextlib.suppress(ValueError):
            sampling.take(Source(recorded()), self._samples, 0)
        return batches
