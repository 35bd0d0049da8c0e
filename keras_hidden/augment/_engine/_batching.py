"""Batches examples that differ in their number of boxes or keypoints."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from keras_hidden._core import tensorflow_glue
from keras_hidden._core.lazy import tf
from keras_hidden._core.typing import Shape
from keras_hidden.augment._engine import _mistakes, _roles, _targets
from keras_hidden.augment._engine._roles import Fields, Roles, having


def padded_objects(fields: Fields, batch: Shape) -> Fields:
    """The same fields, with ragged boxes and keypoints as one array each."""
    _mistakes.check_box_counts(fields)
    fields = dict(fields)
    for key, value in having(fields, *_roles.OBJECTS).items():
        columns = {_roles.BOXES: 4, _roles.KEYPOINTS: 2}.get(_roles.role_of(key))
        fields[key] = _targets.objects(f"The {key}", value, batch, columns)
    return fields


def with_objects_padded(roles: Roles, element: Any) -> Any:
    """The same for a batch, in its own structure."""
    fields = roles.split(element)
    if not having(fields, *_roles.OBJECTS):
        return element
    batch = (len(fields[_roles.IMAGES]),)
    return roles.join(element, padded_objects(fields, batch))


class Padding:
    """Lets tf.data batch the parts of unknown length, as ragged tensors.

    `padded_batch` would also pad images that differ in size, which is a mistake.
    """

    def __init__(self) -> None:
        self._wrapped: set[str] = set()

    @staticmethod
    def varying(fields: Fields) -> list[str]:
        """Kept parts, such as the areas of boxes, vary along with the objects."""
        if not having(fields, *_roles.OBJECTS):
            return []
        parts = having(fields, *_roles.OBJECTS, "keep", "internal")
        return [
            key
            for key, part in parts.items()
            if isinstance(part, tf.Tensor | tf.TensorSpec)
            and part.shape.rank
            and not part.shape.is_fully_defined()
        ]

    def before(self, fields: Fields) -> Fields:
        """For one example."""
        _mistakes.check_box_counts(fields)
        fields, self._wrapped = dict(fields), set(self.varying(fields))
        for key in self._wrapped:
            part = fields[key]
            unknown = [axis for axis, side in enumerate(part.shape) if side is None]
            fields[key] = tf.RaggedTensor.from_tensor(
                part[None], ragged_rank=unknown[-1] + 1
            )
        return fields

    def after(self, fields: Fields) -> Fields:
        """For a batch of those."""
        padded = {key: _targets.padded(fields[key])[:, 0] for key in self._wrapped}
        return fields | padded


def stacked(data: tf.data.Dataset, size: Any, drop_remainder: bool) -> tf.data.Dataset:
    """Batches whose size stays unknown, so that no layer takes one for an image."""
    if not drop_remainder:
        return data.batch(size)

    def loosened(part: Any) -> Any:
        if not isinstance(part, tf.Tensor) or part.shape.rank is None:
            return part
        return tf.compat.v1.placeholder_with_default(part, (None, *part.shape[1:]))

    return mapped_parts(data.batch(size, drop_remainder=True), loosened)


def mapped_parts(
    data: tf.data.Dataset, function: Callable[[Any], Any]
) -> tf.data.Dataset:
    is_tuple = isinstance(data.element_spec, tuple)

    @tensorflow_glue.without_autograph
    def call(*parts: Any) -> Any:
        return tf.nest.map_structure(function, parts if is_tuple else parts[0])

    return data.map(call)


def batch(
    data: tf.data.Dataset, size: int, roles: Roles, drop_remainder: bool
) -> tf.data.Dataset:
    padding, form = Padding(), data.element_spec
    if not padding.varying(roles.split(form)):
        return stacked(data, size, drop_remainder)

    def mapped(function: Callable[[Fields], Fields]) -> Callable[..., Any]:
        @tensorflow_glue.without_autograph
        def call(*parts: Any) -> Any:
            element = parts if isinstance(form, tuple) else parts[0]
            return roles.join(form, function(roles.split(element)))

        return call

    batches = stacked(data.map(mapped(padding.before)), size, drop_remainder)
    return batches.map(mapped(padding.after))
