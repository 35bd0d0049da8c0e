import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from matplotlib import pyplot
from scipy import special

import keras_hidden as kh
from tests.advice import zoo
from tests.advice.support import problems, run
from tests.advice.zoo import TABLE, Y
from tests.support import assert_same_arrays, normal

pytestmark = pytest.mark.filterwarnings("ignore:.*from_logits=True")


def mended(finding, model, data):
    return run(finding, model=model, data=data)


@pytest.mark.parametrize("name", zoo.FAULTY)
def test_each_fault_is_named_and_its_line_clears_it(name):
    model, data = zoo.FAULTY[name]()
    report = kh.diagnose(model, data)
    assert [finding.problem for finding in report.findings] == name.split()[:1], report
    (finding,) = report.findings
    assert finding.numbers and bool(finding.layers) == ("class_imbalance" not in name)
    assert problems(*mended(finding, model, data)) == []


@pytest.mark.parametrize(
    "name",
    [
        *zoo.HEALTHY,
        *(pytest.param(n, marks=pytest.mark.slow) for n in zoo.APPLICATIONS),
    ],
)
def test_a_healthy_model_gets_no_finding(name):
    report = kh.diagnose(*(zoo.HEALTHY | zoo.APPLICATIONS)[name]())
    assert report.findings == [], report


def test_the_table_has_the_numbers_of_the_formulas():
    model, _ = zoo.finish(
        TABLE, [layers.Dense(50, "relu", bias_initializer=zoo.noise(3))]
    )
    hidden, head = kh.diagnose(model, (TABLE, Y)).layers
    first, bias, second, _ = model.get_weights()
    units = np.maximum(TABLE @ first + bias, 0)
    by_logits = special.softmax(units @ second, 1) - np.eye(4)[Y]
    assert [
        hidden.output.mean,
        hidden.output.deviation,
        hidden.output.between,
    ] == pytest.approx(
        [units.mean(), units.std(), np.sqrt(units.var(0).mean())], rel=1e-4
    )
    assert hidden.inactive == np.mean(units.max(0) == 0) > 0
    assert head.gradient.deviation == pytest.approx(by_logits.std(), rel=1e-3)
    by_units = by_logits @ second.T * (units > 0)
    assert hidden.gradient.deviation == pytest.approx(by_units.std(), rel=1e-3)


def test_padding_enters_no_statistic():
    model, data = zoo.finish(
        zoo.TOKENS,
        lambda x: layers.GlobalAveragePooling1D()(
            layers.Dense(3)(layers.Embedding(200, 4, mask_zero=True)(x))
        ),
    )
    table, kernel = model.get_weights()[:2]
    real = table[zoo.TOKENS[zoo.TOKENS > 0]] @ kernel
    assert kh.diagnose(model, data).layers[1].output.deviation == pytest.approx(
        real.std(), rel=1e-4
    )


def test_it_changes_nothing():
    model, data = zoo.finish(
        TABLE, [layers.Dense(8), layers.BatchNormalization(), layers.Dropout(0.5)]
    )
    before, predicted = (
        [v.numpy() for v in model.variables],
        model.predict(TABLE, verbose=0),
    )
    assert str(kh.diagnose(model, data)) == str(kh.diagnose(model, data))
    assert_same_arrays([v.numpy() for v in model.variables], before)
    np.testing.assert_allclose(model(TABLE), predicted, atol=1e-6)


def test_non_finite_names_the_first_layer_or_the_data():
    model, data = zoo.finish(
        TABLE,
        [layers.Dense(8), layers.Lambda(keras.ops.log, name="log"), layers.Dense(8)],
    )
    assert [(f.problem, f.layers) for f in kh.diagnose(model, data).findings] == [
        ("non_finite", ("log",))
    ]
    x = normal(9000, 20)
    x[7, 1] = np.nan
    assert [finding.numbers for finding in kh.diagnose(model, x).findings] == [
        {"count": 1}
    ]


def test_the_losss_line_keeps_its_options():
    loss = keras.losses.SparseCategoricalCrossentropy(ignore_class=255)
    model, data = zoo.finish(TABLE, zoo.dense(1), None, loss, np.where(Y, Y, 255))
    mended(*kh.diagnose(model, data).findings, model, data)
    assert model.loss.get_config() == loss.get_config() | {"from_logits": True}


def test_a_base_for_fine_tuning_gets_no_false_finding():
    base = keras.Sequential([layers.Dense(4), layers.BatchNormalization()])
    model, data = zoo.finish(TABLE, lambda x: base(x, training=False))
    assert problems(model, data, batch_size=2) == []
    base.trainable = False
    assert "preprocess_input" in kh.diagnose(model, 100 * TABLE).skipped[-1]


@pytest.mark.slow
def test_a_stateful_model_keeps_its_batch_size_throughout():
    stages = [
        keras.Input((30, 6), batch_size=4),
        layers.LSTM(2, stateful=True, name="lstm"),
    ]
    model, data = keras.Sequential(stages), (100 * zoo.SERIES, np.tanh(TABLE[:, :2]))
    model.compile("sgd", "mse")
    model, _ = mended(*kh.diagnose(model, data).findings, model, data)
    history = model.fit(
        *data, 4, callbacks=[kh.callbacks.SignalMonitor(data)], verbose=0
    )
    assert problems(model, data) == [] and history.history["lstm/saturated"] == [0]


def test_trained_batch_statistics_are_frozen_not_replaced():
    model, data = zoo.finish(TABLE, [layers.Dense(8), layers.BatchNormalization()])
    model.fit(*data, verbose=0)
    (finding,) = kh.diagnose(model, data, batch_size=4).findings
    frozen, _ = mended(finding, model, data)
    assert (
        "freeze_batch_norm" in finding.fix
        and problems(frozen, data, batch_size=4) == []
    )
    np.testing.assert_allclose(frozen(TABLE), model(TABLE), atol=1e-6)


def test_weights_and_sorted_datasets_give_no_false_imbalance():
    model, (x, y) = zoo.FAULTY["class_imbalance"]()
    assert problems(model, (x, y, 1 + 38 * y[:, None])) == []
    labels = np.repeat([0, 1], 4050)
    report = kh.diagnose(
        model, tf.data.Dataset.from_tensor_slices((normal(8100, 5), labels)).batch(64)
    )
    assert [finding.problem for finding in report.findings] == ["sorted_labels"]


@pytest.mark.parametrize(
    ("loss", "val_loss", "count", "expected"),
    [
        ([1.4, 0.8, 0.5, 0.4, 0.35], [1.0, 0.7, 0.55, 0.5, 0.5], 128, []),
        ([1.4, 0.8, 0.5, 0.4, 0.35], [1.0, 0.7, 0.5, 0.48, 0.9], 128, []),
        ([0.1, 0.1, 0.1], [0.12, 0.12, 0.12], 128, []),
        ([1.4, 0.8, 0.5, 0.4, 0.3], [1.0, 0.7, 0.8, 0.9, 1.0], 128, ["overfitting"]),
        ([1.4, 1.39, 1.37, 1.36], [], 128, ["slow_learning"]),
        ([1.4, 0.5, 0.1, 0.02], [1.2, 0.9, 0.8, 0.8], 128, ["too_little_data"]),
        ([1.4, 0.5, 0.1, 0.02], [1.2, 0.9, 0.8, 0.8], 12800, []),
        ([1.4, np.nan], [], 128, ["non_finite"]),
    ],
)
@pytest.mark.slow
def test_the_curves_are_read_and_each_line_leaves_a_model_that_trains(
    loss, val_loss, count, expected
):
    model, data = zoo.finish(normal(count, 20), zoo.dense(2), y=np.arange(count) % 4)
    findings = kh.diagnose(model, data, {"loss": loss, "val_loss": val_loss}).findings
    assert [finding.problem for finding in findings] == expected
    for finding in (one for one in findings if not one.fix.startswith("#")):
        model, data = mended(finding, model, data)
        batch = data if isinstance(data, tuple) else next(iter(data))
        assert np.isfinite(model.train_on_batch(*batch))


@pytest.mark.parametrize(
    ("gain", "accuracy", "flagged"), [(9, 0.7, True), (2, 0.7, False), (9, 0.25, False)]
)
def test_overconfidence_needs_a_model_above_chance(gain, accuracy, flagged):
    y = np.arange(400) % 4
    x = np.eye(4, dtype="float32")[(y + (np.arange(400) >= 400 * accuracy)) % 4]
    model, data = zoo.finish(x, [layers.Identity()], y=y)
    model.set_weights([gain * np.eye(4), np.zeros(4)])
    findings = kh.diagnose(model, data).findings
    numbers = {"accuracy": accuracy, "confidence": special.softmax([gain, 0, 0, 0])[0]}
    assert [(f.problem, f.numbers) for f in findings] == [
        ("overconfident", pytest.approx(numbers))
    ] * flagged


def test_the_report_prints_escapes_and_plots():
    model, data = zoo.finish(
        TABLE, [layers.Dense(8, name="<img src=x>"), *zoo.dense(29)]
    )
    report = kh.diagnose(model, data)
    assert "kh.prefit.lsuv(model, data)" in str(report) and "20 of 31 layers" in str(
        report
    )
    assert len(report.table().splitlines()) == 32
    assert (
        "<img" not in report._repr_html_()
        and "&lt;img src=x&gt;" in report._repr_html_()
    )
    figure = report.plot()
    assert [len(ax.patches) for ax in figure.axes[:2]] == [6, 6]
    assert figure.axes[2].lines[0].get_ydata()[5] == report.layers[5].output.deviation
    pyplot.close(figure)


def test_the_monitor_hands_the_reports_numbers_to_later_callbacks(tmp_path):
    model, data = zoo.finish(TABLE, [layers.Dense(8, "tanh", name="hidden")])
    monitor = kh.callbacks.SignalMonitor(data, layers="hidden", samples=128)
    model.fit(
        *data,
        callbacks=[monitor, keras.callbacks.CSVLogger(tmp_path / "log")],
        verbose=0,
    )
    names, values = (line.split(",") for line in (tmp_path / "log").read_text().split())
    row, logged = (
        kh.diagnose(model, data).layers[0],
        dict(zip(names, values, strict=True)),
    )
    assert {
        name: float(value)
        for name, value in logged.items()
        if name.startswith("hidden/")
    } == pytest.approx(
        {
            "hidden/deviation": row.output.deviation,
            "hidden/gradient": row.gradient.size,
            "hidden/saturated": row.saturated,
        },
        rel=1e-4,
    )
