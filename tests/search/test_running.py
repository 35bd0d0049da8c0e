"""Directories, failures, and the forms of data."""

import copy
import functools
import itertools
import json
import pickle
import random
import subprocess
import sys
import threading
import time

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_hidden as kh
from tests.core.storing import fail_to_sync, read_only
from tests.search.problem import DATA, OPTIONS
from tests.support import ROOT, python
from tests.training.planted import classifier

SMALL = {
    "auto_augment": {"trials": 10, "epochs": 2},
    "fast_auto_augment": {"trials": 5, "epochs": 2, "folds": 3, "random_trials": 2},
    "population_based_augment": {"trials": 4, "epochs": 4, "interval": 1},
}


def build_model(activation="relu", rate=0.2):
    return classifier(keras.layers.Dense(32, activation), keras.layers.Dropout(rate))


def search(method="auto_augment", build=build_model, data=DATA, **options):
    return getattr(kh.search, method)(
        build, data, **{**OPTIONS, **SMALL[method], **options}
    )


@functools.cache
def unbroken(method):
    return search(method)


def records(folder):
    return {path.name: path.read_bytes() for path in folder.glob("trial-*.json")}


@pytest.mark.slow
@pytest.mark.parametrize("method", SMALL)
def test_a_killed_search_resumes_to_the_result_of_an_unbroken_one(method, tmp_path):
    script = f"""
import time
from keras_hidden._core.store import Store
from tests.search.test_running import search
write = Store.write
def write_and_stall(store, *arguments):
    write(store, *arguments)
    if len(list(store.folder.glob("trial-*.json"))) == 8:
        time.sleep(600)
Store.write = write_and_stall
search({method!r}, directory={str(tmp_path)!r})
"""
    process = subprocess.Popen([sys.executable, "-c", script], cwd=ROOT)
    try:
        while len(records(tmp_path)) < 8:
            assert process.poll() is None
            time.sleep(0.01)
        if method == "population_based_augment":
            with pytest.raises(RuntimeError, match=f"{tmp_path} is in use"):
                search(method, directory=tmp_path)
    finally:
        process.kill()
        process.wait()
    finished, resumed = records(tmp_path), search(method, directory=tmp_path)
    # A record holds the time that its trial took, so a second run would change it.
    assert finished.items() < records(tmp_path).items()
    assert resumed == unbroken(method)


@pytest.mark.slow
def test_a_directory_serves_the_same_search_alone(tmp_path, capsys):
    def shuffled():
        return tf.data.Dataset.from_tensor_slices(DATA).shuffle(64).batch(10)

    def brighter(factor):
        return kh.augment.Compose([keras.layers.RandomBrightness(factor)])

    options = {"directory": tmp_path, "validation_data": None, "seed": None}
    options["then"] = brighter(0.1)
    first = search(data=shuffled(), trials=1, **options)
    longer = search(
        data=shuffled(), trials=2, verbose=1, **options | {"then": brighter(0.1)}
    )
    assert "2/2" in capsys.readouterr().out
    assert longer.history[0].seconds == first.history[0].seconds
    before = records(tmp_path)
    for change, what in [
        ({"method": "fast_auto_augment"}, "method"),
        ({"data": shuffled().take(5)}, "data"),
        ({"build": classifier}, "model"),
        ({"build": lambda: build_model("tanh")}, "model.* activation is 'relu'"),
        ({"build": lambda: build_model(rate=0.5)}, "model.* rate is 0.2"),
        ({"then": brighter(0.9)}, "then.* factor"),
        ({"epochs": 3}, "epochs is 2"),
    ]:
        with pytest.raises(ValueError, match=f"another search: its {what}"):
            search(**{"data": shuffled(), **options, **change})
    (tmp_path / "search.json").write_text('{"format_version": 2}')
    with pytest.raises(ValueError, match="format_version 2"):
        search(**options)
    (tmp_path / "search.json").unlink()
    with pytest.raises(ValueError, match="but no search"):
        search(**options)
    assert records(tmp_path) == before


def flaky(calls):
    def build():
        call, model = next(calls), build_model()
        if call == 1:
            raise MemoryError("no room")
        if call == 2:
            model.layers[-1].bias.assign([np.nan] * 4)
        return model

    return build


@pytest.mark.slow
@pytest.mark.parametrize("method", SMALL)
def test_a_crash_and_a_nan_are_recorded_and_the_search_goes_on(method, tmp_path):
    with pytest.warns(UserWarning, match="2 of .* trials failed"):
        result = search(method, flaky(itertools.count()), directory=tmp_path)
    crash, nan, *others = result.history
    assert (crash.error, crash.accuracy) == ("MemoryError: no room", None)
    assert "loss is nan" in nan.error
    assert len(others) > 5 and not any(trial.error for trial in others)
    assert (
        json.loads(records(tmp_path)[f"trial-{crash.name}.json"])["error"]
        == crash.error
    )
    assert search(method, directory=tmp_path) == unbroken(method)


@pytest.mark.slow
def test_what_depends_on_a_damaged_file_is_computed_again(tmp_path, monkeypatch):
    def run():
        return search("population_based_augment", directory=tmp_path, trials=2)

    with monkeypatch.context() as patch:
        fail_to_sync(patch, after=11)
        with pytest.raises(OSError, match=r"Make room.*trial-3-0\.json"):
            run()
    for path in tmp_path.glob("trial-2-*.npz"):
        path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match=r"trial-2-.\.npz is damaged.*Delete it"):
        run()
    for path in tmp_path.glob("trial-2-*.npz"):
        path.unlink()
    whole = search("population_based_augment", trials=2)
    assert run() == whole

    # By now all weights are gone, so this trial's ancestors have to train again.
    before, last = records(tmp_path), tmp_path / "trial-4-1.json"
    last.write_bytes(
        before.pop(last.name).replace(b'"loss": ', b'"loss": -Infinity, "":')
    )
    with pytest.raises(ValueError, match=r"trial-4-1\.json is damaged.*Delete it"):
        run()
    last.unlink()
    (tmp_path / "search.json").unlink()
    assert run() == whole
    assert before.items() < records(tmp_path).items()
    assert not list(tmp_path.glob("*.npz"))
    with monkeypatch.context() as patch:
        read_only(patch)
        assert run() == whole
    for other in (copy.deepcopy(whole), pickle.loads(pickle.dumps(whole))):
        assert other == whole


@pytest.mark.slow
def test_a_search_leaves_the_generators_and_the_logging_of_others_alone(monkeypatch):
    import optuna

    drawn, levels = [], set()

    def draw():
        drawn.append((random.random(), np.random.rand()))
        levels.add(optuna.logging.get_verbosity())

    def build():
        (thread := threading.Thread(target=draw)).start()
        thread.join()
        return build_model()

    level = optuna.logging.get_verbosity()
    monkeypatch.delattr(tf.random, "set_seed")
    result = search("fast_auto_augment", build, folds=9, trials=1, epochs=1)
    assert [trial.error for trial in result.history] == [None] * 18
    draw()
    plain, numpy = random.Random(0), np.random.RandomState(0)
    assert drawn == [(plain.random(), numpy.rand()) for _ in range(11)]
    assert levels == {level}


@pytest.mark.slow
def test_no_trial_fails_under_op_determinism():
    script = """
import tensorflow as tf
from tests.search.test_running import search
tf.config.experimental.enable_op_determinism()
result = search("population_based_augment", trials=9, epochs=2, ops=["Invert"])
assert [trial.error for trial in result.history] == [None] * 18
"""
    python("-c", script)


@pytest.mark.parametrize(
    ("method", "name"),
    [
        *((method, name) for method in SMALL for name in ("trials", "epochs")),
        ("auto_augment", "round_size"),
        ("fast_auto_augment", "folds"),
        ("fast_auto_augment", "draws"),
        ("population_based_augment", "interval"),
    ],
)
def test_counts_past_their_limit_are_refused(method, name):
    with pytest.raises(ValueError, match=f"`{name}` must be an integer from"):
        search(method, **{name: 10**12})


def test_empty_data_and_nan_are_refused():
    empty = tuple(part[:0] for part in DATA)
    for name in ("data", "validation_data"):
        with pytest.raises(ValueError, match=f"`{name}`.* at least 1"):
            search(**{name: empty})
    for data in [(DATA[0] * np.float32("nan"), DATA[1]), (*DATA, np.full(64, np.nan))]:
        with pytest.raises(ValueError, match="NaN"):
            search(data=data)


@pytest.mark.slow
def test_if_all_trials_fail_it_raises_and_they_can_run_again(tmp_path):
    with pytest.raises(RuntimeError, match="All 2 trials failed"):
        search(build=flaky(itertools.count()), trials=2, directory=tmp_path)
    assert not records(tmp_path)


@pytest.mark.slow
def test_a_model_that_is_not_new_or_not_compiled_is_refused():
    model = build_model()
    with pytest.raises(ValueError, match="new layers and a new optimizer"):
        search(build=lambda: model)
    with pytest.raises(ValueError, match="compiled with an optimizer"):
        search(build=lambda: keras.Sequential([keras.layers.Dense(4)]))
    with pytest.raises(ValueError, match="never ends"):
        search(data=tf.data.Dataset.from_tensors(DATA).repeat())


@pytest.mark.slow
def test_trials_share_one_trace_and_then_follows_the_policy():
    traces = []

    class Witness(keras.Layer):
        def call(self, x, training=False):
            traces.append(training)
            return x

        def compute_output_shape(self, shape):
            return shape

    def build():
        model = keras.Sequential(
            [
                keras.Input((6, 6, 1)),
                Witness(),
                keras.layers.Flatten(),
                keras.layers.Dense(4, "softmax"),
            ]
        )
        model.compile("adam", "categorical_crossentropy")
        return model

    then = kh.augment.Compose(
        [kh.augment.RandomCrop(6), kh.augment.MixUp(num_classes=4)]
    )
    result = search(build=build, trials=4, then=then)
    assert [trial.error for trial in result.history] == [None] * 4
    assert traces.count(True) == 1
