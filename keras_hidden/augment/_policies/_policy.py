"""Policies and schedules of them, as immutable data with one versioned JSON form."""

import abc
import contextlib
import dataclasses
import importlib.resources
import json
import os
import pathlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import keras

from keras_hidden._core import checks, store
from keras_hidden.augment._policies import _mappings
from keras_hidden.augment.kernels import _ops

FORMAT_VERSION = 1
PUBLISHED = ("cifar10", "detection_v0", "imagenet", "svhn")
SAMPLINGS = ("sub_policy", "budget")
# Published sub-policies have 2 steps, and PBA's list has 30.
MAX_STEPS = {"sub_policy": 16, "budget": 128}


def _fields_of(content: Any, required: str, *optional: str) -> dict[str, Any]:
    """Checks an object's keys. A misspelt one must not fall back on a default."""
    if not isinstance(content, dict):
        raise checks.invalid("policy", f"an object with the key {required!r}", content)
    for key in content:
        checks.choice("key", key, (required, *optional))
    if required not in content:
        raise ValueError(f"The key {required!r} is missing.")
    return content


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for key, value in pairs:
        if key in content:
            raise ValueError(f"The key {key!r} appears twice.")
        content[key] = value
    return content


def _layout(value: Any, indent: str = "") -> str:
    """JSON with one sub-policy per line."""
    inner = indent + "  "
    if isinstance(value, dict):
        lines = [f"{json.dumps(key)}: {_layout(v, inner)}" for key, v in value.items()]
        start, end = "{}"
    elif isinstance(value, list):
        lines = [
            _layout(item, inner) if isinstance(item, dict) else json.dumps(item)
            for item in value
        ]
        start, end = "[]"
    else:
        return json.dumps(value)
    return f"{start}\n{inner}" + f",\n{inner}".join(lines) + f"\n{indent}{end}"


class Document(abc.ABC):
    """Reading and writing for a class that can give and take its content."""

    @abc.abstractmethod
    def _content(self) -> dict[str, Any]: ...

    @classmethod
    @abc.abstractmethod
    def _from_content(cls, content: Any) -> Self: ...

    def get_config(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **self._content()}

    @classmethod
    def from_config(cls, config: Any) -> Self:
        if not isinstance(config, dict) or "format_version" not in config:
            raise ValueError(
                "Expected a JSON object with the key 'format_version', which is "
                f"{FORMAT_VERSION} for this release."
            )
        content = dict(config)
        version = checks.integer("format_version", content.pop("format_version"), 1)
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This release reads policies up to format_version {FORMAT_VERSION}. "
                f"Received: format_version={version}. Upgrade keras_hidden."
            )
        return cls._from_content(content)

    def to_json(self) -> str:
        """The JSON text."""
        return _layout(self.get_config()) + "\n"

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Reads JSON text. For a file, use `load`."""
        if isinstance(text, os.PathLike) or str(text).endswith(".json"):
            fix = f"Read a file with `{cls.__name__}.load(path)`."
            raise checks.invalid("text", "JSON text", text, fix)
        try:
            config = json.loads(text, object_pairs_hook=_without_repeats)
        except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
            raise ValueError(f"Not valid JSON: {error}") from None
        return cls.from_config(config)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the JSON text to a file."""
        store.write(path, self.to_json())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Reads a JSON file."""
        try:
            return cls.from_json(pathlib.Path(path).read_bytes())
        except ValueError as error:
            raise ValueError(f"Cannot read {os.fspath(path)}. {error}") from None


class Step(NamedTuple):
    op: str
    probability: float
    magnitude: float | None


@contextlib.contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"In {place}: {error}") from None


def _items(name: str, value: Any, rule: str) -> Sequence[Any]:
    if isinstance(value, list | tuple):
        return value
    raise checks.invalid(name, rule, value)


def _step(step: Any, mapping: _mappings.Mapping) -> Step:
    if not (isinstance(step, list | tuple) and len(step) == 3):
        fix = 'A policy has three levels: `[[("Rotate", 1.0, 9)]]`.'
        raise checks.invalid("step", "(op, probability, magnitude)", step, fix)
    op = mapping.check_op(step[0])
    probability = checks.number("probability", step[1], 0, 1)
    if not _mappings.record(op).family and step[2] is None:
        return Step(op, probability, None)
    return Step(op, probability, mapping.check_magnitude(step[2]))


@keras.saving.register_keras_serializable(package="keras_hidden")
@dataclasses.dataclass(frozen=True, init=False)
class Policy(Document):
    """An augmentation policy, published or searched, for `AutoAugment`.

    Args:
        sub_policies: A list of sub-policies, each a list of steps
            `(op, probability, magnitude)`. An op is a name, or an `Op` of your own.
            Those that take no magnitude ignore it, and accept `None`.
        mapping: Whose meaning the magnitudes have: `"torchvision"` (0 to 9), or
            on 0 to 10 `"original"`, `"tpu"`, `"timm"`, `"timm_increasing"` or
            `"timm_original"`.
        sampling: `"sub_policy"` draws one sub-policy per image and runs its steps
            in order, each with its probability. `"budget"` is the rule of
            Population Based Augmentation: it draws a budget of 0, 1 or 2 ops
            (with chances 0.2, 0.3 and 0.5), and tries all steps in random order
            until that many have fired. A sub-policy has at most 16 steps, and a
            policy that samples by budget at most 128 in all.

    Example:
        >>> policy = kh.augment.Policy([[("Rotate", 0.7, 2), ("Invert", 0.1, None)]])
        >>> kh.augment.Policy.from_json(policy.to_json()) == policy
        True
    """

    sub_policies: tuple[tuple[Step, ...], ...]
    mapping: str
    sampling: str

    def __init__(
        self,
        sub_policies: Sequence[Sequence[tuple[str, float, float | None]]],
        *,
        mapping: str = "torchvision",
        sampling: str = "sub_policy",
    ) -> None:
        mapping = checks.choice("mapping", mapping, _mappings.FOR_POLICIES)
        sampling = checks.choice("sampling", sampling, SAMPLINGS)
        rule = "a list with at least one sub-policy"
        if not _items("sub_policies", sub_policies, rule):
            raise checks.invalid("sub_policies", rule, sub_policies)
        checked = []
        for i, sub_policy in enumerate(sub_policies):
            steps = []
            rule = "a list of (op, probability, magnitude) steps"
            for j, step in enumerate(_items(f"sub_policies[{i}]", sub_policy, rule)):
                with _at(f"sub_policies[{i}][{j}]"):
                    steps.append(_step(step, _mappings.FOR_POLICIES[mapping]))
            if sampling == "budget" and any(s.op in _ops.BOX_OPS for s in steps):
                fix = "Box-only ops fire box by box, which a budget cannot count."
                raise checks.invalid("sampling", '"sub_policy"', sampling, fix)
            checked.append(tuple(steps))
        lengths = list(map(len, checked))
        longest = sum(lengths) if sampling == "budget" else max(lengths)
        if longest > MAX_STEPS[sampling]:
            raise ValueError(
                f"With {sampling=}, an image can be offered at most "
                f"{MAX_STEPS[sampling]} steps. Received: {longest} steps"
            )
        object.__setattr__(self, "sub_policies", tuple(checked))
        object.__setattr__(self, "mapping", mapping)
        object.__setattr__(self, "sampling", sampling)

    @classmethod
    def published(cls, name: str) -> Self:
        """The policy `"cifar10"`, `"imagenet"`, `"svhn"` or `"detection_v0"`."""
        if isinstance(name, os.PathLike) or str(name).endswith(".json"):
            fix = "Read a file with `Policy.load(path)`."
            raise checks.invalid("policy", f"a Policy or one of {PUBLISHED}", name, fix)
        checks.choice("policy", name, PUBLISHED)
        folder = importlib.resources.files(__package__) / "published"
        return cls.from_json((folder / f"{name}.json").read_bytes())

    def _content(self) -> dict[str, Any]:
        return {
            "mapping": self.mapping,
            "sampling": self.sampling,
            "sub_policies": [[list(s) for s in steps] for steps in self.sub_policies],
        }

    @classmethod
    def _from_content(cls, content: Any) -> Self:
        if isinstance(content, dict) and "policies" in content:
            raise ValueError("This is a schedule. Read it with `PolicySchedule`.")
        return cls(**_fields_of(content, "sub_policies", "mapping", "sampling"))


@keras.saving.register_keras_serializable(package="keras_hidden")
@dataclasses.dataclass(frozen=True, init=False)
class PolicySchedule(Document):
    """A policy for each epoch. After its end, the last one stays in force.

    `AutoAugment(schedule).stream(data)` follows it; `schedule[epoch]` is one policy.

    Args:
        policies: One `Policy` per epoch.

    Example:
        >>> mild = kh.augment.Policy([[("Rotate", 0.2, 1)]])
        >>> harsh = kh.augment.Policy([[("Rotate", 1.0, 9)]])
        >>> schedule = kh.augment.PolicySchedule([mild, harsh]).stretch(6)
        >>> [schedule[epoch] == harsh for epoch in range(7)]
        [False, False, False, True, True, True, True]
    """

    policies: tuple[Policy, ...]

    def __init__(self, policies: Sequence[Policy]) -> None:
        rule = "a list with one Policy per epoch"
        items = _items("policies", policies, rule)
        if not items or not all(isinstance(item, Policy) for item in items):
            raise checks.invalid("policies", rule, policies)
        object.__setattr__(self, "policies", tuple(items))

    def __len__(self) -> int:
        return len(self.policies)

    def __iter__(self) -> Iterator[Policy]:
        return iter(self.policies)

    def __getitem__(self, epoch: int) -> Policy:
        epoch = checks.integer("epoch", epoch, -len(self))
        return self.policies[min(epoch, len(self) - 1)]

    def stretch(self, epochs: int) -> Self:
        """The same course, stretched or squeezed linearly to `epochs` epochs."""
        epochs = checks.integer("epochs", epochs, 1, 10**5)
        return type(self)([self[i * len(self) // epochs] for i in range(epochs)])

    def _content(self) -> dict[str, Any]:
        return {"policies": [policy._content() for policy in self]}

    @classmethod
    def _from_content(cls, content: Any) -> Self:
        if isinstance(content, dict) and "sub_policies" in content:
            raise ValueError("This is a single policy. Read it with `Policy`.")
        entries = _fields_of(content, "policies")["policies"]
        policies = []
        for epoch, entry in enumerate(_items("policies", entries, "a list")):
            with _at(f"policies[{epoch}]"):
                policies.append(Policy._from_content(entry))
        return cls(policies)
