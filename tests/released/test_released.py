"""Files that a release wrote must open in every later one."""

import collections
import json
import shutil

import keras
import numpy as np
import pytest

import keras_hidden as kh

# It registers the function that the files of TANDA name.
import tests.contract.cases.learned  # noqa: F401
from tests.released import documents, saved
from tests.support import pixels


def test_every_registered_class_is_in_a_released_file():
    assert not saved.missing(), "Run `python -m tests.released.make`."


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("path", saved.models(), ids=lambda path: path.stem)
def test_a_model_keeps_its_settings_its_state_and_its_results(path):
    model = keras.saving.load_model(path)
    arrays = dict(np.load(path.with_suffix(".npz")))
    inputs, expected = (
        [value for name, value in arrays.items() if name.startswith(kind)]
        for kind in ("input", "result")
    )

    # A later release may add settings and weights.
    then, now = map(saved.settings, (saved.config_in(path), saved.config_of(model)))
    for (kind, old), (new_kind, new) in zip(then, now, strict=True):
        assert (new_kind, {name: new[name] for name in old}) == (kind, old)
    state = collections.Counter(arrays["variables"].tolist())
    assert not state - collections.Counter(saved.fingerprints(model))
    for actual, value in zip(saved.results(model, inputs), expected, strict=True):
        np.testing.assert_allclose(actual, value, rtol=1e-4, atol=1e-4)


def test_a_policy_keeps_its_steps_and_their_meaning():
    policy = kh.augment.Policy.load(saved.FOLDER / "policy.json")
    assert policy == documents.POLICY
    # At 7.5 of 10, the original Posterize leaves one bit.
    images = pixels(2, 4, 4, 3)
    np.testing.assert_array_equal(
        kh.augment.AutoAugment(policy)(images), ~(images & 128)
    )


def test_a_schedule_keeps_its_policies():
    schedule = kh.augment.PolicySchedule.load(saved.FOLDER / "schedule.json")
    assert schedule == documents.SCHEDULE


def test_a_search_keeps_its_trials_and_goes_on_from_its_weights(tmp_path):
    folder = shutil.copytree(saved.FOLDER / "search", tmp_path / "search")
    records = [json.loads(p.read_text()) for p in sorted(folder.glob("trial-*.json"))]
    *kept, new = documents.search(folder, trials=3).history
    assert [(t.loss, t.seconds, t.policy and t.policy.get_config()) for t in kept] == [
        (record["loss"], record["seconds"], record["policy"]) for record in records
    ]
    assert (new.step, new.error) == (3, None)


def test_a_comparison_keeps_its_runs_and_gains_seeds(tmp_path):
    folder = shutil.copytree(saved.FOLDER / "comparison", tmp_path / "comparison")
    records = [json.loads(path.read_text()) for path in folder.glob("run-*.json")]
    result = documents.comparison(folder, seeds=2)
    kept = {
        name: (one.runs[0].seconds, one.runs[0].scores) for name, one in result.items()
    }
    assert kept == {one["name"]: (one["seconds"], one["scores"]) for one in records}
    assert all(one.runs[1].error is None for one in result.values())


def test_a_cache_keeps_its_translations(tmp_path):
    folder = shutil.copytree(saved.FOLDER / "translations", tmp_path / "cache")
    assert documents.paraphrase(folder, str.upper) == ["Naïve dogs ran.!! It rained.!!"]
