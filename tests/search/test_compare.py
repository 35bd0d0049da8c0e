"""`compare` on real trainings: its forms of technique and data, and its directory."""

import functools
import json

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from keras import layers
from PIL import Image
from sklearn.metrics import roc_auc_score

import keras_hidden as kh
from keras_hidden import augment as A
from tests.support import normal, python
from tests.training.planted import squares

X = normal(160, 4)
Y = (X[:, 0] + 0.5 * normal(160, seed=1) > 0.6).astype("int32")
DATA, HELD_OUT = (X[:96], Y[:96]), (X[96:], Y[96:])
IMAGES = squares(48)


def build_model():
    stages = [layers.Dense(8, "relu"), layers.Dense(2, "softmax")]
    model = keras.Sequential([keras.Input((4,)), *stages])
    optimizer = keras.optimizers.SGD(0.1)
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def image_model():
    stages = [layers.Rescaling(1 / 255), layers.Flatten(), layers.Dense(4)]
    model = keras.Sequential([keras.Input(IMAGES[0].shape[1:]), *stages])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile("sgd", loss, metrics=[keras.metrics.SparseCategoricalAccuracy()])
    return model


def facts(model):
    weights = np.concatenate([one.ravel() for one in model.get_weights()])
    return {"steps": model.optimizer.iterations.numpy(), "weights": weights}


def compare(techniques, build=build_model, data=DATA, **options):
    defaults = {"validation_data": HELD_OUT, "epochs": 2, "seeds": 2, "seed": 0}
    options = defaults | {"verbose": 0, "measure": facts} | options
    return kh.compare(build, data, techniques, **options)


def measured(result, name, key):
    return [run.measures[key] for run in result[name].runs]


def diverge(model):
    model.optimizer.learning_rate = 1e38


@functools.cache
def several():
    return compare(
        {
            "nothing": [],
            "raises": lambda model: 1 / 0,
            "diverges": diverge,
            "lsuv": kh.prefit.lsuv,
            "smote": kh.tabular.SMOTE(seed=0),
            "flipped labels": lambda x, y: (x, 1 - y),
            "weights": {"class_weight": {0: 1, 1: 3}},
            "penalty": keras.regularizers.L2(0.1),
        },
        epochs=8,
        seeds=3,
    )


def test_the_scores_are_those_of_the_trained_weights():
    model = build_model()
    ends = np.cumsum([one.size for one in model.get_weights()])
    for name in ("baseline", "penalty"):
        for run in several()[name].runs:
            parts = np.split(np.array(run.measures["weights"]), ends[:-1])
            hidden = np.maximum(HELD_OUT[0] @ parts[0].reshape(4, 8) + parts[1], 0)
            logits = hidden @ parts[2].reshape(8, 2) + parts[3]
            chances = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
            right = chances[np.arange(64), HELD_OUT[1]]
            assert run.scores["accuracy"] == pytest.approx(np.mean(right > 0.5))
            # The penalty is no part of it.
            assert run.scores["loss"] == pytest.approx(-np.log(right).mean(), rel=1e-4)


def test_a_seed_gives_all_techniques_one_start_and_one_order():
    result = several()
    plain = measured(result, "baseline", "weights")
    assert measured(result, "nothing", "weights") == plain
    assert len(set(map(tuple, plain))) == 3
    assert result["nothing"].interval == (0, 0)
    assert "nothing: it changed nothing" in repr(result)
    for name in ("lsuv", "smote", "weights", "penalty"):
        assert measured(result, name, "weights") != plain, name


def test_a_resampler_gets_no_more_steps_than_the_baseline():
    for name in ("baseline", "smote"):
        assert measured(several(), name, "steps") == [8 * 96 / 32] * 3


def test_a_failure_or_a_divergence_is_reported_and_the_rest_go_on():
    result = several()
    assert "3 of 3 runs failed. ZeroDivisionError" in result["raises"].error
    assert "diverged. The loss is nan in epoch 1" in result["diverges"].error
    assert measured(result, "diverges", "steps") == [3] * 3
    assert result["raises"].verdict == "unclear" and np.isnan(result["raises"].mean)
    assert result["flipped labels"].verdict == "worse"
    assert result.by("loss")["flipped labels"].verdict == "worse"
    assert result["lsuv"].error is None


def test_the_jackknife_is_that_of_the_metric_itself_also_with_several_steps_at_once():
    def build():
        model = keras.Sequential([keras.Input((4,)), layers.Dense(1, "sigmoid")])
        area = keras.metrics.AUC(10_000, name="area")
        model.compile(
            "sgd", "binary_crossentropy", metrics=[area], steps_per_execution=2
        )
        return model

    x, y = X[100:120], Y[100:120]
    (run,) = compare(
        {},
        build,
        validation_data=(x, y),
        seeds=1,
        measure=lambda model: facts(model) | {"guesses": np.ravel(model(x))},
    )["baseline"].runs
    guesses = run.measures["guesses"]
    expected = [
        roc_auc_score(np.delete(y, i), np.delete(guesses, i)) for i in range(20)
    ]
    assert sorted(run.left_out["area"]) == pytest.approx(sorted(expected), abs=1e-4)
    assert run.measures["steps"] == 6


@pytest.mark.parametrize(
    ("technique", "fix"),
    [
        (A.RandomFlip, r"Pass an instance, such as `RandomFlip\(\)`"),
        (layers.Dropout(0.5), "add_dropout"),
        (kh.layers.ScheduledDropout(0.5), "add_dropout"),
        (layers.Dense(2), "needs a place in the model"),
        (kh.initializers.He(), "reinitialize"),
        (kh.retrofit.add_dropout, "Give it `rate`"),
        (A.Policy([[("Invert", 1.0, None)]]), r"AutoAugment\(policy\)"),
        (lambda: None, "It must take the model"),
        ("dropout", "an augmentation, a callback"),
    ],
)
def test_what_is_no_technique_is_refused_before_any_training(technique, fix):
    with pytest.raises(ValueError, match=rf"(?s)`techniques\['mine'\]`.*{fix}"):
        kh.compare(pytest.fail, DATA, {"fine": [], "mine": [technique]})


def binary_model():
    model = keras.Sequential([keras.Input((4,)), layers.Dense(1, "sigmoid")])
    model.compile("sgd", "binary_crossentropy")
    return model


def regressor(rate=0.1):
    model = keras.Sequential([keras.Input((4,)), layers.Dense(1)])
    model.compile(keras.optimizers.SGD(rate), "mse")
    return model


def test_a_finite_loss_that_blows_up_has_diverged():
    # The inputs have a variance of 1, so steps grow from a rate of 1 on.
    def calm(model):
        model.optimizer.learning_rate = 0.1

    sets = {"data": (X, X.sum(1)), "validation_data": (X[:64], X[:64].sum(1))}
    result = compare({"calm": calm, "same": []}, lambda: regressor(3.0), **sets)
    assert np.isfinite(result["baseline"].scores).all()
    assert "2 of 2 runs diverged. The loss grew" in result["baseline"].error
    assert (result["calm"].verdict, result["calm"].error) == ("better", None)
    assert result["same"].verdict == "unclear"


@pytest.mark.parametrize(
    ("part", "function"),
    [("inputs", lambda x, y: (x / 255, y)), ("targets", lambda x, y: (x, y / 100))],
)
def test_rescaling_the_training_data_alone_gets_a_warning(part, function):
    sets = {"data": (X, X.sum(1)), "validation_data": None}
    with pytest.warns(UserWarning, match=f"rescaled the training {part}"):
        compare({"scaled": function}, regressor, seeds=1, epochs=1, **sets)


def test_the_note_on_a_failed_graph_has_the_cause_and_no_stack():
    result = compare({"shifted": lambda x, y: (x, y + 5)}, seeds=1)
    assert "InvalidArgumentError: Received a label value" in result["shifted"].error
    assert "File " not in result["shifted"].error


def test_the_default_metric_is_the_first_in_the_users_dict():
    def build():
        x = keras.Input((4,))
        model = keras.Model(x, {name: layers.Dense(1, name=name)(x) for name in "za"})
        model.compile(
            "sgd", dict.fromkeys("za", "mse"), metrics={"z": ["mae"], "a": ["mse"]}
        )
        return model

    data = X, dict.fromkeys("za", X[:, 0])
    options = {"validation_data": None, "seeds": 1, "epochs": 1}
    assert compare({}, build, data, **options).metric == "z_mae"


@pytest.mark.slow
def test_mistakes_in_the_other_arguments_are_named():
    shared = build_model()
    dataset = tf.data.Dataset.from_tensor_slices(DATA).batch(8)
    for options, message in [
        ({"metric": "acuracy"}, "Did you mean 'accuracy'"),
        ({"build": lambda: shared}, "must make new layers"),
        ({"build": keras.Sequential}, "must return a compiled"),
        ({"data": dataset.repeat()}, "never ends. Pass `steps_per_epoch`"),
        ({"data": dataset, "batch_size": 8}, "batches of its own"),
        ({"data": list(DATA)}, "`data` has no labels"),
        ({"data": (DATA[0], DATA[1].astype(str))}, "labels of `data` are texts"),
        ({"data": dataset.unbatch()}, "Is it batched"),
        ({"validation_data": (X, Y + 5)}, "(?s)kh.diagnose.{,90}label value of"),
        ({"validation_data": (X, np.eye(2)[Y])}, "cannot be scored.*kh.diagnose"),
        ({"build": binary_model, "data": (X, 2 * Y)}, "`data` go from 0 to 2"),
        ({"data": (pd.DataFrame({"a": [1], "b": ["c"]}), Y[:1])}, r"columns \['b'\]"),
        ({"measure": lambda model: 0.5}, "must return a dict"),
    ]:
        with pytest.raises(ValueError, match=message):
            compare({}, **options)
    with pytest.warns(UserWarning, match="is the training data"):
        compare({}, validation_data=DATA, seeds=1)
    with pytest.raises(ValueError, match="goes into `common`"):
        compare({"baseline": []})
    with pytest.raises(RuntimeError, match="The plain model failed"):
        compare({"other": []}, data=(DATA[0], DATA[1] + 5))


@pytest.mark.slow
def test_augmentations_callbacks_and_wrappers_train_as_they_do_elsewhere():
    def steps_and_kind(model):
        return facts(model) | {"is_wrapped": isinstance(model, kh.training.ISDA)}

    result = compare(
        {
            "ours": A.RandomFlip("vertical", seed=1),
            "keras": layers.RandomFlip("vertical"),
            "mixing with a sparse loss": A.MixUp(1.0, 4),
            "wrapper": functools.partial(kh.training.ISDA, strength=5),
            "callback": kh.callbacks.LSUV(IMAGES[0], verbose=0),
            "stopping": keras.callbacks.EarlyStopping(min_delta=9, patience=1),
            "list": [
                functools.partial(
                    kh.retrofit.add_dropout, rate=0.5, layers=layers.Dense
                ),
                kh.callbacks.CurriculumDropout(),
            ],
        },
        image_model,
        IMAGES,
        validation_data=squares(48, seed=1),
        epochs=3,
        measure=steps_and_kind,
    )
    plain = measured(result, "baseline", "weights")
    for name in list(result)[1:]:
        assert result[name].error is None, name
        weights = measured(result, name, "weights")
        assert weights[0] != plain[0] and weights[1] != plain[1], name
        assert measured(result, name, "steps") == [4 if name == "stopping" else 6] * 2
        assert measured(result, name, "is_wrapped") == [name == "wrapper"] * 2
    assert "dropout_rate" in result["list"].runs[0].history


@pytest.mark.slow
def test_a_model_is_traced_once_unless_a_callback_has_changed_it():
    traces = []

    class Counted(layers.Identity):
        def call(self, inputs, training=False):
            traces.append(training)
            return inputs

    def build():
        model = keras.Sequential([keras.Input((4,)), Counted(), layers.Dense(2)])
        model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(True))
        return model

    compare({"lsuv": kh.prefit.lsuv, "noise": A.GaussianNoise(0.1)}, build, seeds=4)
    assert traces.count(True) == 1

    class Freeze(keras.callbacks.Callback):
        def on_train_end(self, logs=None):
            self.model.layers[-1].trainable = False
            self.model.compile("sgd", self.model.loss)

    result = compare({"freeze": Freeze()}, build)
    assert measured(result, "freeze", "weights") == measured(
        result, "baseline", "weights"
    )


class Loader(keras.utils.PyDataset):
    num_batches = 6

    def __getitem__(self, index):
        return tuple(part[16 * index : 16 * index + 16] for part in DATA)


@pytest.mark.slow
def test_every_form_of_the_same_batches_gives_the_same_runs():
    dataset = tf.data.Dataset.from_tensor_slices(DATA).batch(16)
    shuffling = tf.data.Dataset.from_tensor_slices(HELD_OUT).shuffle(64).batch(10)
    forms = [
        {"data": dataset},
        {"data": dataset.filter(lambda *_: True)},
        {"data": dataset.repeat(), "steps_per_epoch": 6},
        {"data": Loader()},
        {"data": (Loader()[index] for index in range(6))},
    ]
    first, *others = (
        compare({}, seeds=1, validation_data=shuffling, **form)["baseline"].runs
        for form in forms
    )
    assert first[0].measures["steps"] == 12
    assert others == [first] * 4


@pytest.mark.slow
def test_without_validation_data_a_fifth_of_each_class_is_held_out():
    seen = []
    x, y = normal(100, 4), np.arange(100) // 90
    x[:, 0] = np.arange(100) / 100
    record = {"record": lambda x, y: seen.append((x, y)) or (x, y)}
    compare(record, data=(x, y), validation_data=None, epochs=1)
    assert np.bincount(seen[0][1]).tolist() == [72, 8]
    np.testing.assert_array_equal(seen[0][0], seen[1][0])
    noisy = A.GaussianNoise(0.1).stream((x, y))
    with pytest.warns(UserWarning, match="other examples on each pass"):
        compare({}, data=noisy, validation_data=None, epochs=1, seeds=1)


@pytest.mark.slow
def test_files_of_any_size_are_split_sized_and_augmented(tmp_path):
    for index, (image, label) in enumerate(zip(*IMAGES, strict=True)):
        (tmp_path / str(label)).mkdir(exist_ok=True)
        picture = Image.fromarray(image.squeeze()).resize((16 + index, 20))
        picture.save(tmp_path / str(label) / f"{index}.png")
    files = A.ImageFiles.from_directory(tmp_path, channels=image.shape[-1], verbose=0)
    size = image.shape[0]
    techniques = {"crop": A.RandomResizedCrop(size), "flip": A.RandomFlip()}
    result = compare(techniques, image_model, files, validation_data=None, seeds=1)
    assert [one.error for one in result.values()] == [None] * 3
    assert {tuple(measured(result, name, "steps")) for name in result} == {(4,)}
    assert len({one.runs[0].scores["loss"] for one in result.values()}) == 3


@pytest.mark.slow
def test_several_inputs_and_outputs_and_a_metric_without_a_direction():
    class Spread(keras.metrics.Mean):
        def update_state(self, y_true, y_pred, sample_weight=None):
            super().update_state(keras.ops.abs(y_pred))

    def build():
        inputs = {name: keras.Input((2,), name=name) for name in "ab"}
        joined = layers.concatenate(list(inputs.values()))
        outputs = {name: layers.Dense(1, name=name)(joined) for name in ("u", "v")}
        model = keras.Model(inputs, outputs)
        metrics = {"u": ["mae"], "v": [Spread(name="spread")]}
        model.compile("sgd", {"u": "mse", "v": "mse"}, metrics=metrics)
        return model

    def other_loss(model):
        model.compile("sgd", {"u": "mae", "v": "mae"})

    data = {"a": X[:, :2], "b": X[:, 2:]}, {"u": X[:, :1], "v": X[:, 3:]}
    run = functools.partial(
        compare, build=build, data=data, validation_data=None, seeds=1
    )
    result = run({})
    assert (result.metric, result.mode) == ("u_mae", "min")
    with pytest.raises(ValueError, match="'v_spread' does not say which is better"):
        run({}, metric="v_spread")
    assert (
        "changes the loss" in run({"mae": other_loss}, metric="val_loss")["mae"].error
    )


def files_in(directory):
    return {path.name: path.stat().st_mtime_ns for path in directory.glob("run-*")}


@pytest.mark.slow
def test_a_directory_resumes_with_more_seeds_and_techniques(tmp_path, capsys):
    noise, fails = {"noise": A.GaussianNoise(0.5)}, {"fails": lambda model: 1 / 0}
    compare(noise | fails, directory=tmp_path, seed=None)
    before = files_in(tmp_path)
    more = {"lsuv": kh.prefit.lsuv, "noise": A.GaussianNoise(0.5)}
    resumed = compare(more, directory=tmp_path, seeds=3, seed=None, verbose=1)
    assert before.items() <= files_in(tmp_path).items()
    assert len(files_in(tmp_path)) == 6 + 5
    # Five runs of two epochs were left.
    assert "10/10" in capsys.readouterr().out

    # Runs on a model that was used before are those of a new one.
    for name in before:
        (tmp_path / name).unlink()
    again = compare(more, directory=tmp_path, seeds=3, seed=None)
    assert [one.runs for one in again.values()] == [
        one.runs for one in resumed.values()
    ]
    stronger = compare({"noise": A.GaussianNoise(2.0)}, directory=tmp_path, seed=None)
    assert stronger["noise"].runs != resumed["noise"].runs[:2]

    for options, message in [
        ({"epochs": 3}, "its epochs is 2"),
        ({"data": (DATA[0] + 1, DATA[1])}, "its data is '96 examples"),
    ]:
        with pytest.raises(ValueError, match=message):
            compare({}, directory=tmp_path, seed=None, **options)
    for path in tmp_path.glob("run-*"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"scores": [1]}))
    with pytest.raises(ValueError, match="no valid 'scores'"):
        compare({}, directory=tmp_path, seed=None)


@pytest.mark.slow
def test_another_process_finds_the_runs_of_every_form(tmp_path):
    script = f"""
from tests.search.test_compare import *
techniques = {{
    "layer": A.Compose([A.GaussianNoise(0.1)]),
    "functions": [lambda model: model, kh.tabular.SMOTE(seed=0), kh.prefit.lsuv],
    "callbacks": [keras.callbacks.EarlyStopping(), kh.callbacks.LSUV(X, verbose=0)],
}}
compare(techniques, seeds=1, epochs=1, directory={str(tmp_path)!r})
"""
    python("-c", script)
    before = files_in(tmp_path)
    python("-c", script)
    assert files_in(tmp_path) == before and len(before) == 4


@pytest.mark.slow
def test_among_real_runs_of_one_model_at_most_5_percent_of_comparisons_have_a_winner():
    result = compare({}, seeds=36, epochs=1, measure=None)
    runs, random, winners = result["baseline"].runs, np.random.default_rng(0), 0
    for _ in range(200):
        groups = random.permutation(36)[:18].reshape(6, 3)
        by_name = {str(i): [runs[j] for j in group] for i, group in enumerate(groups)}
        shuffled = kh.search.Comparison(by_name, "accuracy", {"accuracy": "max"}, "0")
        winners += any(one.verdict == "better" for one in shuffled.values())
    assert np.std(result["baseline"].scores) > 0.01 and winners <= 10


@pytest.mark.slow
def test_a_builder_may_use_two_replicas(strategy):
    def build():
        with strategy.scope():
            return build_model()

    result = compare({"noise": A.GaussianNoise(0.5)}, build)
    assert measured(result, "noise", "steps") == [6, 6]
    for run in result["noise"].runs:
        left_out = run.left_out["accuracy"]
        assert np.mean(left_out) == pytest.approx(run.scores["accuracy"], abs=0.01)
        assert np.std(left_out) > 0


@pytest.mark.slow
def test_a_frozen_base_unnamed_metrics_and_a_callback_that_keeps_a_list():
    base = keras.Sequential([keras.Input((4,)), layers.Dense(4)])
    base.trainable = False

    def build():
        model = keras.Sequential([keras.Input((4,)), base, layers.Dense(1, "sigmoid")])
        metrics = [keras.metrics.Recall(), keras.metrics.AUC(), "accuracy"]
        model.compile("sgd", "binary_crossentropy", metrics=metrics)
        return model

    class StopAfterTwo(keras.callbacks.Callback):
        def __init__(self):
            super().__init__()
            self.seen = []

        def on_epoch_end(self, epoch, logs=None):
            self.seen.append(logs["val_auc"])
            self.model.stop_training = len(self.seen) >= 2

    result = compare({"stop": StopAfterTwo()}, build, epochs=3)
    assert result.metric == "recall" and result.by("auc").mode == "max"
    assert measured(result, "stop", "steps") == [6, 6]


@pytest.mark.slow
def test_unnamed_outputs_go_by_their_places():
    def build():
        inputs = keras.Input((4,))
        model = keras.Model(inputs, [layers.Dense(1)(inputs) for _ in range(2)])
        model.compile("sgd", ["mse", "mse"], metrics=[["mae"], ["mae"]])
        return model

    data = X, [X[:, :1], X[:, 1:2]]
    options = {"validation_data": None, "metric": "output_1_mae", "validation_freq": 1}
    result = compare({"same": lambda model: model}, build, data, seeds=1, **options)
    assert result["same"].difference == 0 and result["same"].runs[0].validated == [1, 2]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*train_step")
def test_a_model_with_its_own_steps_gets_bare_inputs_and_keeps_its_own_loss():
    class Autoencoder(keras.Model):
        def __init__(self):
            super().__init__()
            self.net = keras.Sequential([keras.Input((4,)), layers.Dense(4)])
            self.error = keras.metrics.Mean(name="loss")

        def _error(self, x):
            self.error.update_state(error := tf.reduce_mean((self.net(x) - x) ** 2))
            return error

        def train_step(self, x):
            with tf.GradientTape() as tape:
                error = self._error(x)
            self.optimizer.apply(
                tape.gradient(error, self.net.weights), self.net.weights
            )
            return {"loss": self.error.result()}

        def test_step(self, x):
            self._error(x)
            return {"loss": self.error.result()}

    def build():
        (model := Autoencoder()).compile("sgd")
        return model

    def ignored_penalty(model):
        model.net.weights[0].regularizer = keras.regularizers.L2(1.0)

    def error(model):
        return {"error": np.mean((model.net(X[96:]) - X[96:]) ** 2)}

    options = {"validation_data": X[96:], "seeds": 1, "measure": error}
    result = compare({"penalty": ignored_penalty}, build, X[:96], **options)
    for name in result:
        assert result[name].mean == pytest.approx(
            *measured(result, name, "error"), 1e-4
        )
