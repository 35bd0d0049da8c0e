"""The options of every augmentation, and how it is saved and copied."""

import inspect
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Self

import keras
import numpy as np

from keras_hidden._core import checks, devices, processes, seeds
from keras_hidden._core.config import Configured
from keras_hidden._core.data import ranges
from keras_hidden._core.data.ranges import ValueRange
from keras_hidden._core.lazy import has_tensorflow, tf
from keras_hidden._core.typing import Tensor
from keras_hidden.augment._engine import _schedule, _targets
from keras_hidden.augment._engine._element import ImpliedRoles
from keras_hidden.augment._engine._roles import Roles
from keras_hidden.augment._engine._schedule import Schedule, Scheduled

# The options about targets, on which the layers of a group must agree.
TARGET_OPTIONS = (
    "bounding_box_format",
    "mask_fill",
    "roles",
    "keypoint_pairs",
    "min_box_visibility",
)


def _unless_none(check: Callable[..., Any], name: str, value: Any, *rule: Any) -> Any:
    return None if value is None else check(name, value, *rule)


def _rebuild(custom_objects: dict[str, Any], load: Any, arguments: Any) -> Any:
    with keras.saving.custom_object_scope(custom_objects):
        return load(*arguments)


class LayerWithOptions(Configured, keras.layers.Layer):
    """`Augmentation` describes the arguments."""

    # Arguments that are saved only where they differ from these defaults. A stored
    # search knows its layers by their settings, so a new argument belongs here.
    _DEFAULTS: ClassVar[dict[str, Any]] = {}
    _made_with: Callable[[], tuple[Any, Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        layer = super().__new__(cls, *args, **kwargs)
        # In a function, so that Keras does not take them for parts of the layer.
        vars(layer)["_made_with"] = lambda: (args, kwargs)
        return layer

    def __init__(
        self,
        *,
        probability: Scheduled = 1.0,
        seed: int | None = None,
        roles: Any = None,
        value_range: ValueRange | None = None,
        data_format: str | None = None,
        bounding_box_format: str | None = None,
        min_box_visibility: float | None = None,
        mask_fill: float | None = None,
        keypoint_pairs: Sequence[tuple[int, int]] | None = None,
        member_seeds: Sequence[int] = (),
        **kwargs: Any,
    ) -> None:
        # Images keep their dtype under mixed precision.
        super().__init__(**{**kwargs, "autocast": False})
        self._has_schedule = False
        self.probability = self._scheduled("probability", probability, (0, 1))
        self.seed = checks.seed(seed)
        self._roles = ImpliedRoles() if roles is None else Roles(roles)
        self.data_format = checks.data_format(data_format)
        self._given_range = self.keypoint_pairs = None
        if value_range is not None:
            self._given_range = ranges.check_value_range(value_range)
        if keypoint_pairs is not None:
            self.keypoint_pairs = _targets.check_pairs(keypoint_pairs)
        self.bounding_box_format = _unless_none(
            checks.choice,
            "bounding_box_format",
            bounding_box_format,
            _targets.BOX_FORMATS,
        )
        self.min_box_visibility = _unless_none(
            checks.number, "min_box_visibility", min_box_visibility, 0, 1
        )
        self.mask_fill = _unless_none(checks.number, "mask_fill", mask_fill)
        own_seeds = () if self.seed is None else (self.seed,)
        self._seeds = (*own_seeds, *member_seeds)
        self._key = self._make_key()
        self._generator = keras.random.SeedGenerator(self._key)
        self._calls = devices.CountersByDevice()
        self._made_in = os.getpid()
        self._warnings = devices.Counter()

    @property
    def value_range(self) -> ValueRange:
        return self._given_range or ranges.UINT8_RANGE

    @property
    def roles(self) -> Any:
        return self._roles.structure if self._roles.is_given else None

    def _walk(self) -> Iterator[Self]:
        """This layer and all its members, at any depth."""
        yield self

    def _make_key(self) -> int:
        return seeds.make_key(type(self).__name__, *self._seeds)

    def _next_seed(self) -> Tensor:
        """The seeds of the layer's generator, from a count that threads can share."""
        processes.refuse_forked()
        number, count = self._calls.next()
        key = seeds.make_key("device", self._key, number) if number else self._key
        if worker := processes.worker_id(self._made_in):
            key = seeds.make_key("worker", key, worker)
        if not has_tensorflow():
            return np.array([key, count])
        return tf.stack([tf.constant(key, tf.int64), count])

    def _scheduled(
        self,
        name: str,
        value: Scheduled,
        limits: tuple[float, float] | Callable[[Any], float],
    ) -> float | Schedule:
        """Checks a number or a function of the epoch, by limits or by a function."""

        def check(one: Any) -> float:
            if callable(limits):
                return limits(one)
            return checks.number(name, one, *limits)

        result = _schedule.checked(name, value, check)
        self._has_schedule |= isinstance(result, Schedule)
        return result

    def _is_built_in(self) -> bool:
        return type(self).__module__.startswith("keras_hidden.")

    def _users_arguments(self) -> dict[str, Any]:
        """The arguments of a user's subclass that has no `get_config` of its own."""
        if (
            self._is_built_in()
            or type(self).get_config is not LayerWithOptions.get_config
        ):
            return {}
        args, kwargs = self._made_with()
        bound = inspect.signature(type(self).__init__).bind(self, *args, **kwargs)
        own = inspect.getfullargspec(type(self).__init__)
        common = inspect.getfullargspec(LayerWithOptions.__init__).kwonlyargs
        given = bound.arguments | bound.arguments.get(str(own.varkw), {})
        others = {own.args[0], own.varargs, own.varkw, *common, "dtype", "trainable"}
        return {name: value for name, value in given.items() if name not in others}

    def get_config(self) -> dict[str, Any]:
        names = ("probability", "seed", "data_format", *TARGET_OPTIONS[:2])
        config = super().get_config() | self._users_arguments()
        config |= {name: getattr(self, name) for name in names}
        config["value_range"] = self._given_range
        for name, default in (
            dict.fromkeys(TARGET_OPTIONS[2:]) | self._DEFAULTS
        ).items():
            if getattr(self, name) != default:
                config[name] = getattr(self, name)
        return {name: _schedule.config(value) for name, value in config.items()}

    def _users_objects(self) -> list[Any]:
        """The classes and functions that Keras may not find by their names."""
        return [] if self._is_built_in() else [type(self)]

    def __reduce__(self) -> tuple[Any, ...]:
        objects = [one for layer in self._walk() for one in layer._users_objects()]
        named = {keras.saving.get_registered_name(one): one for one in objects}
        return _rebuild, (named, *super().__reduce__()), {"_made_in": self._made_in}
