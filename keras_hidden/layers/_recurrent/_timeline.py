"""The order in which a recurrent layer visits the steps of a padded batch."""

from keras import ops

from keras_hidden._core.typing import Tensor


class Timeline:
    """Turns batch-major sequences into the loop's time-major steps, and back.

    Args:
        sequences: `(batch, time, features)`.
        mask: `(batch, time)`, false at padding; or `None`.
        backwards: Whether the last step comes first.
        compact: Whether to move all padding to the end. Step `t` is then every
            sequence's `t`-th real one, wherever and however much it was padded.

    Attributes:
        inputs: `(time, batch, features)`, 0 at padding.
        real: `(time, batch, 1)`, false at padding; or `None`.
    """

    def __init__(
        self, sequences: Tensor, mask: Tensor, backwards: bool, compact: bool
    ) -> None:
        self._compact = compact and mask is not None
        self._mask = self.real = None
        if backwards:
            sequences = ops.flip(sequences, axis=1)
        if mask is not None:
            mask = ops.reshape(ops.cast(mask, "bool"), ops.shape(sequences)[:2])
            self._mask = mask = ops.flip(mask, axis=1) if backwards else mask
            self._seen = ops.cumsum(ops.cast(mask, "int32"), axis=1)
            if compact:
                length = ops.shape(mask)[1]
                times = ops.arange(length, dtype="int32")[None]
                order = ops.argsort(ops.where(mask, times, times + length), axis=1)
                sequences = _take_steps(sequences, order)
                mask = times < self._seen[:, -1:]
            sequences = ops.where(mask[:, :, None], sequences, 0)
            self.real = ops.transpose(mask)[:, :, None]
        self.inputs = ops.transpose(sequences, (1, 0, 2))

    def outputs(self, hidden: Tensor, zero_padding: bool) -> Tensor:
        """Batch-major outputs, from the loop's state after every step."""
        outputs = ops.transpose(hidden, (1, 0, 2))
        if self._compact:
            outputs = _take_steps(outputs, ops.maximum(self._seen - 1, 0))
        if self._mask is None:
            return outputs
        return ops.where(self._shown(zero_padding)[:, :, None], outputs, 0)

    def last_output(self, hidden: Tensor, zero_padding: bool) -> Tensor:
        """The last of `outputs`, from the loop's final state."""
        if self._mask is None:
            return hidden
        return ops.where(self._shown(zero_padding)[:, -1:], hidden, 0)

    def _shown(self, zero_padding: bool) -> Tensor:
        """Padding repeats the output before it, if there is one, or else is 0."""
        return self._mask if zero_padding else self._seen > 0


def _take_steps(sequences: Tensor, times: Tensor) -> Tensor:
    """`sequences[b, times[b, t]]`, copying whole rows of features."""
    batch, length, width = ops.shape(sequences)
    starts = ops.arange(batch, dtype="int32")[:, None] * length
    return ops.take(ops.reshape(sequences, (-1, width)), starts + times, axis=0)
