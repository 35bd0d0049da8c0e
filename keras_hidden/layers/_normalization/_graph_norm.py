"""GraphNorm."""

from typing import Any

import keras
from keras import ops

from keras_hidden._core import tensorflow_glue
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.layers._normalization import _moments
from keras_hidden.layers._normalization._base import (
    ChannelNormalization,
    NormalizationInput,
    Normalized,
    never_zero,
)


@keras.saving.register_keras_serializable(package="keras_hidden")
class GraphNorm(ChannelNormalization):
    """Normalizes each feature over one graph's nodes, keeping part of the mean.

    With `s = x - alpha * mean(x)`, it computes
    `gamma * s / sqrt(mean(s ** 2) + epsilon) + beta`, in training and at inference
    alike. One layer takes both forms of a batch, and gives zeros for padding:

    - `layer(nodes, mask=mask)`: `nodes` has the shape `(graphs, nodes, features)`,
      and `mask`, of shape `(graphs, nodes)`, is false at padding. A mask from an
      earlier layer is used too. Without any, every node counts.
    - `layer([nodes, graph_ids])`: `nodes` has the shape `(nodes, features)`, and
      `graph_ids` holds an integer per node. The ids need not be sorted or
      consecutive. A negative one marks padding.

    Args:
        axis: The axis of the features: -1 if they come last, 1 if first.
        epsilon: Added to the mean square.
        **kwargs: `center`, `scale`, and the `beta_` and `gamma_` options of
            `InstanceNormalization`.

    Attributes:
        alpha: The share of each feature's mean to subtract. It starts at 1.

    Example:
        >>> nodes = np.array([[1.0], [3.0], [50.0], [10.0]])
        >>> y = kh.layers.GraphNorm()([nodes, np.array([0, 0, 1, 1])])
        >>> np.round(y, 3).ravel().tolist()
        [-1.0, 1.0, 1.0, -1.0]

    Reference:
        Cai, Luo, Xu, He, Liu and Wang, 2021, https://arxiv.org/abs/2009.03294
    """

    def __init__(self, *, axis: int = -1, epsilon: float = 1e-6, **kwargs: Any) -> None:
        super().__init__(axis=axis, epsilon=epsilon, **kwargs)

    def build(self, input_shape: Any) -> None:
        super().build(_node_shape(input_shape))
        self.alpha = self._add_weight("alpha", initializer="ones")

    @tensorflow_glue.without_autograph
    def call(self, inputs: Any, training: bool = False, mask: Any = None) -> Tensor:
        shapes = keras.tree.map_structure(lambda part: tuple(part.shape), inputs)
        axis = self._checked_axis(_node_shape(shapes))
        mask = self.compute_mask(inputs, mask)
        if isinstance(inputs, list | tuple):
            batch, graphs = self._node_list(*inputs, mask=mask)
        else:
            batch = self._batch(inputs, mask, axis)
            graphs = batch.moments(per_example=True)
        kept = never_zero(1 - batch.per_channel(self.alpha)) * graphs.mean
        slope = self._inverse_stddev(graphs.variance + ops.square(kept))
        offset = (kept - graphs.shift) * slope
        return self._finish(batch, Normalized(graphs.residual, slope, offset))

    def _node_list(
        self, nodes: Tensor, ids: Tensor, *, mask: Tensor | None
    ) -> tuple[NormalizationInput, _moments.Moments]:
        """The batch, and at each node the moments of its graph."""
        dtype = keras.backend.standardize_dtype(ids.dtype)
        if "int" not in dtype:
            raise ValueError(
                "`graph_ids` must be integers, since large floats run together. "
                f'Received: dtype={dtype}. Give their `Input` dtype="int32".'
            )
        ids = ops.reshape(ids, [-1])
        if not dtype.startswith("int") or dtype in ("int8", "int16"):
            ids = ops.cast(ids, "int32")
        real = ids >= 0
        if mask is not None:
            real = ops.logical_and(real, ops.cast(mask, "bool"))
        batch = self._batch(nodes, real, 1)
        slots = _renumbered(ids)

        def total(terms: Tensor) -> Tensor:
            # A compiler needs a size up front, and no batch has more graphs.
            sums = ops.segment_sum(terms, slots, num_segments=ops.shape(slots)[0])
            return ops.take(sums, slots, axis=0)

        count = total(batch.weights)
        return batch, _moments.within(batch.values, total, count, batch.weights)

    def compute_mask(self, inputs: Any, previous_mask: Any) -> Tensor | None:
        is_pair = isinstance(previous_mask, list | tuple)
        return previous_mask[0] if is_pair else previous_mask

    def compute_output_shape(self, input_shape: Any) -> Shape:
        return super().compute_output_shape(_node_shape(input_shape))


def _node_shape(shapes: Any) -> Shape:
    """The shape of the nodes, given either form of input."""
    if not isinstance(shapes, dict):
        if not any(hasattr(size, "__len__") for size in shapes):
            if len(shapes) >= 3:
                return tuple(shapes)
        elif len(shapes) == 2:
            nodes, ids = map(tuple, shapes)
            if len(nodes) == 2 and ids and ids[1:] in ((), (1,)):
                counts = {size for size in (nodes[0], ids[0]) if isinstance(size, int)}
                if len(counts) < 2:
                    return nodes
    raise ValueError(
        "`GraphNorm` takes a padded batch of shape (graphs, nodes, features), or "
        "`[nodes, graph_ids]` of shapes (nodes, features) and (nodes,). "
        f"Received: shape={shapes}. For a single graph, add a batch axis."
    )


def _renumbered(ids: Tensor) -> Tensor:
    """Replaces any integers by numbers below their count, equal where they were."""
    order = ops.argsort(ids)
    ascending = ops.take(ids, order)
    previous = ops.concatenate([ascending[:1], ascending[:-1]])
    ranks = ops.cumsum(ops.cast(ops.not_equal(ascending, previous), "int32"))
    return ops.segment_sum(ranks, order, num_segments=ops.shape(ids)[0])
