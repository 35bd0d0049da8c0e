"""Point 10: sizes past a limit, NumPy's scalars, and `verbose`."""

import functools
import re

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_hidden as kh
from tests.contract import cases, exports, kinds
from tests.contract.exports import X, call, parameters

INTEGERS = [
    (name, key)
    for name in exports.CALLED
    for key, parameter in parameters(name).items()
    if re.search(r"\bint\b", str(parameter.annotation))
    and "Callable" not in str(parameter.annotation).split("[")[0]
    and "float" not in str(parameter.annotation)
]
LAYERS = {case.export: case for case in cases.ALL if isinstance(case, kinds.LayerCase)}


def use(name, **given):
    """Also runs what would do its work only later."""
    value = call(name, **given)
    if isinstance(value, keras.Initializer):
        value((4, 4))
    # A seed is hashed at once, and running a layer costs more than making it.
    elif name in LAYERS and "seed" not in given:
        value(LAYERS[name].batch(), training=True)


@pytest.mark.parametrize(("name", "key"), INTEGERS)
def test_a_huge_integer_is_refused_by_name_or_does_no_harm(name, key):
    annotation = str(parameters(name)[key].annotation)
    is_sequence = re.match(r"[\w.]*(Sequence|tuple)\[", annotation)
    for huge in [10**30] if key == "seed" else [10**12, 10**30]:
        try:
            use(name, **{key: (huge, huge) if is_sequence else huge})
        except ValueError as error:
            assert re.search(rf"{key}=\(?{huge}", str(error))


@pytest.mark.parametrize(
    ("name", "key", "limit"),
    [
        ("uncertainty.mc_predict", "samples", 10**5),
        ("layers.DropConnect", "samples", 10**5),
        ("layers.ContractivePenalty", "samples", 10**4),
        ("layers.SpectralNormalization", "power_iterations", 10**4),
        ("layers.LSTM", "units", 2**15),
        ("layers.GRU", "statistics_steps", 10**6),
        ("layers.MaxPoolingDropout1D", "pool_size", 2**16),
        ("prefit.lsuv", "max_iterations", 10**5),
        ("prefit.batch_statistics", "samples", 10**9),
        ("diagnose", "samples", 10**9),
        ("uncertainty.calibration_error", "bins", 10**6),
        ("uncertainty.plot_uncertainty", "bins", 10**4),
        ("initializers.Saxe", "gates", 2**31 - 1),
    ],
)
def test_the_error_gives_the_limit_that_the_manual_states(name, key, limit):
    with pytest.raises(ValueError, match=rf"{limit}\b.*{key}={limit + 1}"):
        call(name, **{key: limit + 1})
    rows = (exports.ROOT / "docs/arguments.md").read_text().splitlines()
    assert any(f"| {limit:,} |" in row for row in rows)


def test_a_sample_of_endless_data_must_fit_into_memory():
    endless = tf.data.Dataset.from_tensors(X).repeat()
    with pytest.raises(ValueError, match=r"16 GiB.*samples=1000000000"):
        call("prefit.lsuv", data=endless, samples=10**9)


def numbers_of(name):
    """The export's numeric arguments, with ordinary values."""
    values = {key: one.default for key, one in parameters(name).items()}
    values |= exports.arguments(name) | ({"seed": 1} if "seed" in values else {})
    return {key: value for key, value in values.items() if type(value) in (int, float)}


def narrow(value):
    return (
        np.float16(value)
        if type(value) is float
        else np.min_scalar_type(value).type(value)
    )


def without_axes(value):
    return np.array(value, "float32" if type(value) is float else "int32")


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", exports.CALLED)
def test_numpy_scalars_serve_as_numbers_without_a_warning(name):
    numbers = numbers_of(name)
    for convert in (narrow, without_axes) if numbers else ():
        value = call(name, **{key: convert(one) for key, one in numbers.items()})
        if hasattr(value, "get_config") and not isinstance(value, keras.Model):
            kept = keras.tree.flatten(value.get_config())
            assert not [one for one in kept if isinstance(one, np.generic | np.ndarray)]


def classifier():
    model = exports.image_model()
    model.compile("sgd", "sparse_categorical_crossentropy")
    return model


@exports.taking("verbose")
def test_one_rule_holds_for_verbose(name, capsys):
    builder = {"build_model": classifier} if "build_model" in parameters(name) else {}
    with pytest.raises(ValueError, match="verbose='loud'"):
        call(name, verbose="loud", **builder)
    call(name, verbose="auto")
    capsys.readouterr()
    call(name, verbose=False)
    assert not capsys.readouterr().out


@functools.cache
def changed_model(change, is_wrapped):
    dense = keras.layers.Dense(4, name="first")
    first = kh.layers.WeightNormalization(dense) if is_wrapped else dense
    stages = [first, keras.layers.BatchNormalization(), keras.layers.Dropout(0.5)]
    model = keras.Sequential([keras.Input((4,)), *stages])
    model.compile(loss="mse", run_eagerly=True)
    if change == "int8":
        dense.quantize("int8")
    else:
        dense.enable_lora(2)
    return model


@pytest.mark.filterwarnings("ignore:This model has trained batch statistics")
@pytest.mark.parametrize("change", ["int8", "lora"])
@pytest.mark.parametrize(
    "name",
    [
        name
        for name in exports.CALLED
        if "model" in parameters(name) and not name.startswith("training")
    ],
)
def test_a_quantized_model_is_served_or_called_so(name, change):
    model, x = changed_model(change, name.endswith(("fold", "weight_norm"))), X[:, 0]
    given = {"model": model, "data": x, "target": model}
    try:
        result = call(name, **{k: given[k] for k in given if k in parameters(name)})
    except ValueError as error:
        others = {"uncertainty.calibrate": "classifier", "find_learning_rate": "labels"}
        assert others.get(name, "quantized") in str(error)
        return
    if isinstance(result, kh.advice.Report):
        assert result.layers[0].name == "first" and result.layers[0].gradient.size
    elif name == "prefit.reset":
        assert "quantized" in result["first"].skipped
    elif name.endswith("add_regularizer"):
        assert sum(result.losses) > 0
    elif name.endswith(("_dropout", "freeze_batch_norm")):
        np.testing.assert_allclose(result(x), model(x), atol=1e-5)
    else:
        assert name.endswith(
            ("batch_statistics", "mc_predict", "normalize_inputs", "normalization")
        ) or (change == "lora" and name.endswith("TiedModel"))
