"""Takes an example apart by its roles, and puts the same structure together.

The parts are *fields*: a flat dict whose keys start with the role. The first part of a
role has just that name, and the first picture of any kind has `IMAGES`. The others add
their place in the example, as in `"mask [1]['edges']"`.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from keras import tree

from keras_hidden._core import checks

Fields: TypeAlias = dict[str, Any]

IMAGES, MASKS, BOXES, BOX_LABELS = "image", "mask", "boxes", "box_labels"
KEYPOINTS, LABELS, WEIGHTS = "keypoints", "label", "weight"
# The kinds of picture, and the number of axes along which each can be moved.
PICTURES = {"image": 2, "video": 2, "volume": 3, "series": 1}
PLANES = ("mask", "map")
# An example has any number of these.
OBJECTS = (BOXES, BOX_LABELS, KEYPOINTS)
MIXED = (LABELS, "value", WEIGHTS)
ROLES = (*PICTURES, *PLANES, *OBJECTS, *MIXED, "keep")

# Where a stream has cut its layer in two, the first part hands these to the second: an
# int32 per example for their common coin, and the share of each box that is left.
KEYS, SHARES = "internal keys", "internal shares"


def role_of(key: str) -> str:
    return key.partition(" ")[0]


def having(fields: Fields, *roles: str) -> Fields:
    """The fields of these roles, without those that are `None`."""
    present = ((key, value) for key, value in fields.items() if value is not None)
    return {key: value for key, value in present if role_of(key) in roles}


def _checked(roles: Any) -> Any:
    """A copy in plain tuples and dicts, whatever Keras or JSON made of them."""
    if isinstance(roles, Mapping) and all(isinstance(key, str) for key in roles):
        return {key: _checked(role) for key, role in roles.items()}
    if isinstance(roles, tuple | list):
        return tuple(map(_checked, roles))
    return checks.choice("roles", roles, ROLES)


def _leaves(roles: Any) -> list[str]:
    if isinstance(roles, str):
        return [roles]
    parts = roles.values() if isinstance(roles, dict) else roles
    return [leaf for part in parts for leaf in _leaves(part)]


class Roles:
    """What each part of an example is.

    Attributes:
        structure: The structure of one example, with a role in place of each part.
        kind: The role of the first picture.
        is_given: Whether the user has named them.
    """

    is_given = True

    def __init__(self, structure: Any) -> None:
        self.structure = _checked(structure)
        self.leaves = _leaves(self.structure)
        kinds = [role for role in self.leaves if role in PICTURES]
        if len({PICTURES[kind] for kind in kinds}) != 1:
            rule = "of an example with images or videos, with volumes, or with series"
            raise checks.invalid("roles", rule, structure)
        self.kind = kinds[0]
        boxes = self.leaves.count(BOXES)
        if boxes > 1 or (BOX_LABELS in self.leaves and not boxes):
            rule = (
                "of an example with one array of boxes, if it has boxes or box labels"
            )
            raise checks.invalid("roles", rule, structure)
        if PICTURES[self.kind] != 2 and set(OBJECTS) & set(self.leaves):
            fix = "Mark the objects in a mask."
            rule = f"without boxes and keypoints, which a {self.kind} cannot carry"
            raise checks.invalid("roles", rule, structure, fix)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Roles) and self.structure == other.structure

    def __hash__(self) -> int:
        return hash(tuple(sorted(self.leaves)))

    def __repr__(self) -> str:
        return repr(self.structure)

    @property
    def rank(self) -> int:
        """The rank of one example's first picture."""
        return PICTURES[self.kind] + 1 + (self.kind == "video")

    def split(self, element: Any) -> Fields:
        fields: Fields = {}
        self._map(fields.__setitem__, element)
        if fields.get(IMAGES) is None:
            raise ValueError(f"The example has no {self.kind}, where `roles` has one.")
        return fields

    def join(self, original: Any, fields: Fields) -> Any:
        """A new element in the form of `original`. New weights go at its end."""
        left = dict(fields)
        result = self._map(lambda key, _: left.pop(key), original)
        if left.get(WEIGHTS) is None:
            return result
        if isinstance(result, dict):
            return {**result, "sample_weights": left[WEIGHTS]}
        return (*result, left[WEIGHTS])

    def _roles_of(self, element: Any) -> Any:
        """A picture may also come alone, as for prediction."""
        return self.kind if hasattr(element, "shape") else self.structure

    def _map(self, function: Callable[[str, Any], Any], element: Any) -> Any:
        """Replaces each part by `function(key, part)`."""
        keys: set[str] = set()

        def visit(roles: Any, value: Any, place: str) -> Any:
            if isinstance(roles, str):
                is_several = isinstance(value, Mapping | tuple) and self.is_given
                if roles == "keep" or not is_several:
                    key = IMAGES if roles in PICTURES and IMAGES not in keys else roles
                    is_first = key not in keys and key not in ("keep", "video")
                    keys.add(key)
                    return function(key if is_first else f"{roles} {place}", value)
                is_dict = isinstance(value, Mapping)
                each = dict.fromkeys(sorted(value), roles) if is_dict else None
                roles = (roles,) * len(value) if each is None else each
            if value is None:
                return None
            _check_fit(roles, value, place)
            if isinstance(roles, tuple):
                pairs = enumerate(zip(roles, value, strict=True))
                parts = [
                    visit(role, part, f"{place}[{i}]") for i, (role, part) in pairs
                ]
                if hasattr(value, "_make"):
                    return value._make(parts)
                return parts if isinstance(value, list) else tuple(parts)
            named = [name for name in roles if name in value]
            new = {
                name: visit(roles.get(name, "keep"), value[name], f"{place}[{name!r}]")
                for name in (*named, *(name for name in value if name not in roles))
            }
            return {name: new[name] for name in value}

        return visit(self._roles_of(element), element, "")


def _check_fit(roles: Any, value: Any, place: str) -> None:
    if isinstance(roles, tuple):
        if isinstance(value, tuple | list) and len(value) == len(roles):
            return
    elif isinstance(value, Mapping):
        missing = [role for name, role in roles.items() if name not in value]
        # Objects may be absent, but beside an unknown key the name may be misspelt.
        are_objects = set(tree.flatten(missing)) <= set(OBJECTS)
        if not missing or (are_objects and set(value) <= set(roles)):
            return
    found = f"a {type(value).__name__}"
    if isinstance(value, Mapping):
        found = f"the keys {list(value)}"
    elif isinstance(value, tuple | list):
        found = f"{len(value)} parts"
    raise ValueError(
        f"`roles` must have the structure of one example. roles{place} is {roles!r}, "
        f"but the data has {found} there."
    )
