"""The config of a class whose arguments are attributes of the same names."""

from typing import Any, Self

import keras


class Configured:
    """Stands before a Keras base class, and adds to its config."""

    # The plain arguments, and those that are Keras objects.
    _ARGUMENTS: tuple[str, ...] = ()
    _PARTS: tuple[str, ...] = ()

    def _own_config(self) -> dict[str, Any]:
        save = keras.saving.serialize_keras_object
        parts = {name: save(getattr(self, name)) for name in self._PARTS}
        return {name: getattr(self, name) for name in self._ARGUMENTS} | parts

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | self._own_config()  # type: ignore[misc]

    @classmethod
    def from_config(cls, config: dict[str, Any], *custom_objects: Any) -> Self:
        load = keras.saving.deserialize_keras_object
        parts = {name: load(config[name]) for name in cls._PARTS if name in config}
        return super().from_config(config | parts, *custom_objects)  # type: ignore[misc]
