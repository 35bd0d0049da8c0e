"""Every layer exports to SavedModel, ONNX and LiteRT, and runs without this package."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_hidden._core.model import walk
from tests.contract.exports import EXPORTS
from tests.shipping.branches import BRANCHES
from tests.support import ROOT, python

pytestmark = pytest.mark.slow

ENDINGS = {"tf_saved_model": "saved", "onnx": "onnx", "litert": "tflite"}
COUNTS = (1, 3)


class Part:
    """A branch as a model, whose inputs and outputs have names of their own."""

    def __init__(self, index, branch):
        self.name = branch.name
        self.feeds = {f"x{index}_{i}": feed for i, feed in enumerate(branch.feeds)}
        self.inputs = {name: feed.input(name) for name, feed in self.feeds.items()}
        given = tuple(self.inputs.values())
        outputs = keras.tree.flatten(branch.make()(given if given[1:] else given[0]))
        self.outputs = {f"y{index}_{i}": output for i, output in enumerate(outputs)}
        model = keras.Model(self.inputs, self.outputs)
        self.layers = walk.all_layers(model)
        self.is_recurrent = any(isinstance(x, keras.layers.RNN) for x in self.layers)
        random = np.random.default_rng(index)
        for weight in model.weights if branch.is_trained else ():
            if "float" in weight.dtype:
                weight.assign(weight.numpy() + random.uniform(0, 0.2, weight.shape))


def export(parts, folder, formats, counts):
    """One model of the parts. With a single count, that is its only batch size."""
    model = keras.Model(
        {name: x for part in parts for name, x in part.inputs.items()},
        {name: y for part in parts for name, y in part.outputs.items()},
    )
    # One batch takes less time than tracing this model.
    model.compile(run_eagerly=True)
    for count in counts:
        x = {name: feed.batch(count) for p in parts for name, feed in p.feeds.items()}
        np.savez(folder / f"inputs-{count}", **x)
        np.savez(folder / f"predict-{count}", **model.predict(x, verbose=0))
    options = {}
    if len(counts) == 1:
        specs = {name: tf.TensorSpec(a.shape, a.dtype, name) for name, a in x.items()}
        options["input_signature"] = [specs]
    for form in formats:
        path = folder / f"model.{ENDINGS[form]}"
        model.export(path, format=form, verbose=False, **options)


@pytest.fixture(scope="module")
def parts():
    keras.utils.set_random_seed(0)
    return [Part(index, branch) for index, branch in enumerate(BRANCHES)]


@pytest.fixture(scope="module")
def folders(parts, tmp_path_factory):
    """LiteRT's own ops run a recurrent layer, Keras's too, at a fixed batch size."""
    recurrent = [part for part in parts if part.is_recurrent]
    plans = [
        ([part for part in parts if not part.is_recurrent], ENDINGS, COUNTS),
        (recurrent, ["tf_saved_model", "onnx"], COUNTS),
        (recurrent, ["litert"], COUNTS[-1:]),
    ]
    folders = [tmp_path_factory.mktemp("exported") for _ in plans]
    with pytest.MonkeyPatch.context() as patch:
        # Or it copies the graph before each of its optimizers, in case one fails.
        patch.setenv("TF2ONNX_CATCH_ERRORS", "FALSE")
        for folder, (chosen, formats, counts) in zip(folders, plans, strict=True):
            export(chosen, folder, formats, counts)
    python(ROOT / "tests/shipping/serve.py", *folders)
    return folders


def test_the_models_hold_every_layer(parts):
    classes = {value for value in EXPORTS.values() if isinstance(value, type)}
    layers = {one for one in classes if issubclass(one, keras.Layer)}
    layers -= {one for one in classes if issubclass(one, keras.Model)}
    layers.remove(EXPORTS["augment.Augmentation"])
    assert layers - {type(layer) for part in parts for layer in part.layers} == set()


def agree(actual, expected):
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    return np.allclose(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("ending", ENDINGS.values())
def test_a_file_gives_what_predict_gives(ending, parts, folders):
    names = {output: part.name for part in parts for output in part.outputs}
    compared, wrong = set(), set()
    for path in (path for folder in folders for path in folder.glob(f"{ending}-*")):
        actual = np.load(path)
        expected = np.load(path.with_name(path.name.replace(ending, "predict")))
        compared |= set(expected)
        wrong |= {names[y] for y in expected if not agree(actual[y], expected[y])}
    assert compared == set(names)
    assert sorted(wrong) == []


def test_no_file_holds_a_native_op_of_ours_or_needs_tensorflow_in_litert(folders):
    files = ("model.saved/saved_model.pb", "model.onnx", "model.tflite")
    paths = [path for folder in folders for name in files for path in folder.glob(name)]
    assert len(paths) == 6
    for path in paths:
        assert b"KerasHidden" not in path.read_bytes(), path
        assert path.suffix != ".tflite" or b"Flex" not in path.read_bytes(), path
