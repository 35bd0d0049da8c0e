"""Policies as data: checking, JSON and the published tables."""

import collections
import json

import pytest

from keras_hidden.augment import Policy, PolicySchedule

ROTATE = Policy([[("Rotate", 0.7, 2.5), ("Invert", 0.1, None)], []], mapping="tpu")
BUDGET = Policy([[("Cutout", 0.3, 4)]], mapping="original", sampling="budget")
# Written by the first release. Every later one must read it.
VERSION_1 = """{
  "format_version": 1,
  "mapping": "tpu",
  "sampling": "sub_policy",
  "sub_policies": [
    [["Rotate", 0.7, 2.5], ["Invert", 0.1, null]],
    []
  ]
}
"""


def test_format_1_is_read_and_written():
    assert Policy.from_json(VERSION_1) == ROTATE
    assert ROTATE.to_json() == VERSION_1


@pytest.mark.parametrize("value", [ROTATE, BUDGET, PolicySchedule([ROTATE, BUDGET])])
def test_files_round_trip(value, tmp_path):
    value.save(tmp_path / "policy.json")
    assert type(value).load(tmp_path / "policy.json") == value
    assert json.loads((tmp_path / "policy.json").read_text())["format_version"] == 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_are_read(encoding, tmp_path):
    path = tmp_path / "policy.json"
    path.write_text(VERSION_1, encoding=encoding, newline="\r\n")
    assert Policy.load(path) == ROTATE


def test_mapping_and_sampling_have_defaults():
    policy = Policy.from_json('{"format_version": 1, "sub_policies": [[]]}')
    assert (policy.mapping, policy.sampling) == ("torchvision", "sub_policy")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Rotate", "Rotat", r"sub_policies\[0\]\[0\].*Did you mean 'Rotate'"),
        ("0.1", "10", r"sub_policies\[0\]\[1\].*probability=10"),
        ("0.7", '"0.7"', "probability='0.7'"),
        ("0.7", "true", "probability=True"),
        ("2.5", "11", "0 to 10.*magnitude=11.*'tpu'"),
        ("2.5", "null", "magnitude=None"),
        ("2.5", "NaN", "magnitude=nan"),
        ("0.7", "0,7", "op, probability, magnitude"),
        ('"tpu"', '"keras"', "mapping='keras'"),
        ('"sub_policy"', '"pba"', "sampling='pba'"),
        ('"mapping"', '"maping"', "Did you mean 'mapping'"),
        ('"sampling"', '"mapping"', "'mapping' appears twice"),
        ('"format_version": 1,', "", "format_version"),
        (": 1,", ": 2,", "format_version=2. Upgrade"),
        ("[]\n", "[],\n", "Not valid JSON.*line 8"),
        ("[]\n", "3\n", r"sub_policies\[1\]"),
        (VERSION_1, "", "Not valid JSON"),
        (VERSION_1, "[]", "JSON object"),
        (VERSION_1, '{"format_version": 1}', "'sub_policies' is missing"),
        (VERSION_1, '{"format_version": 1, "policies": []}', "PolicySchedule"),
    ],
    ids=lambda text: text[:20],
)
def test_malformed_file_is_refused_with_its_name_and_the_cause(
    old, new, message, tmp_path
):
    path = tmp_path / "mine.json"
    path.write_text(VERSION_1.replace(old, new))
    with pytest.raises(ValueError, match=f"mine.json.*{message}"):
        Policy.load(path)


def test_malformed_schedule_names_the_epoch():
    text = PolicySchedule([BUDGET, ROTATE]).to_json().replace("Invert", "Negate")
    with pytest.raises(ValueError, match=r"policies\[1\].*'Negate'"):
        PolicySchedule.from_json(text)


@pytest.mark.parametrize(
    ("sub_policies", "message"),
    [
        ([], "at least one"),
        ([("Rotate", 1.0, 9)], "three levels"),
        ([[("Cutout", 1.0, 9)]], "'torchvision' has no magnitudes for Cutout"),
        ([[("Invert", 1.0, None)] * 17], "at most 16 steps"),
    ],
)
def test_malformed_lists_are_refused(sub_policies, message):
    with pytest.raises(ValueError, match=message):
        Policy(sub_policies)


def test_a_policy_cannot_change_behind_a_layers_back():
    with pytest.raises(AttributeError):
        ROTATE.mapping = "timm"


@pytest.mark.parametrize(
    ("name", "mapping", "first", "most_used"),
    [
        ("cifar10", "original", ("Invert", 0.1, None), ("Equalize", 9)),
        ("svhn", "torchvision", ("ShearX", 0.9, 4), ("Invert", 12)),
        ("imagenet", "torchvision", ("Posterize", 0.4, 8), ("Equalize", 17)),
    ],
)
def test_published_tables(name, mapping, first, most_used):
    policy = Policy.published(name)
    assert policy.mapping == mapping
    assert [len(steps) for steps in policy.sub_policies] == [2] * 25
    assert policy.sub_policies[0][0] == first
    ops = collections.Counter(
        step.op for steps in policy.sub_policies for step in steps
    )
    assert ops.most_common(1) == [most_used]


def test_schedule_stretches_and_squeezes_linearly():
    a, b, c = (Policy([[("Rotate", 1.0, m)]]) for m in range(3))
    assert list(PolicySchedule([a, b, c]).stretch(6)) == [a, a, b, b, c, c]
    assert list(PolicySchedule([a, a, b, b, c, c]).stretch(3)) == [a, b, c]
