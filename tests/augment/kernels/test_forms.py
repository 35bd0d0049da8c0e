"""The batched form of the policy kernels, which is for accelerators."""

import re

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_hidden import augment
from keras_hidden.augment._policies import _drawn_steps
from keras_hidden.augment.kernels import _form, _ops
from tests.support import ROOT, assert_same_arrays, pixels

BUDGET = augment.Policy(
    [[("Cutout", 0.5, 5), ("TranslateY", 0.5, 7), ("Invert", 0.5, None)]],
    mapping="original",
    sampling="budget",
)
LAYERS = {
    "rand": lambda: augment.RandAugment(3, 20, seed=0),
    "bilinear": lambda: augment.TrivialAugment(interpolation="bilinear", seed=0),
    "auto": lambda: augment.AutoAugment("cifar10", probability=0.8, seed=0),
    "budget": lambda: augment.AutoAugment(BUDGET, seed=0),
    "aug_mix": lambda: augment.AugMix(seed=0),
}


def compiled(name):
    layer = LAYERS[name]()
    return tf.function(lambda x: layer.call(x, True), jit_compile=True, autograph=False)


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYERS)
def test_both_forms_agree_and_the_batched_loops_only_over_the_slots(name, monkeypatch):
    x, results, graphs = {"images": tf.constant(pixels(96, 11, 14, 3))}, [], []
    if name == "rand":
        x["segmentation_masks"] = tf.constant(pixels(96, 11, 14, seed=1))
    for form in ("looped", "batched"):
        monkeypatch.setenv(_form.VARIABLE, form)
        function = compiled(name)
        results.append(list(function(x).values()))
        graph = function.get_concrete_function(x).graph.as_graph_def()
        inner = [node for body in graph.library.function for node in body.node_def]
        graphs.append(
            [one.op.removeprefix("Stateless") for one in [*graph.node, *inner]]
        )
    assert_same_arrays(*results)
    assert not np.array_equal(results[0][0], x["images"])
    assert "While" in graphs[0] and not {"Case", "If"} & set(graphs[1])
    # That one loop lets it stop after the last slot that any image uses.
    assert graphs[1].count("While") <= 1


def test_the_device_chooses_for_a_model_and_never_for_tf_data(monkeypatch):
    monkeypatch.delenv(_form.VARIABLE, raising=False)
    for has_one in (False, True):
        monkeypatch.setattr(_form, "_has_accelerator", lambda has_one=has_one: has_one)
        assert (_form.is_batched(True), _form.is_batched(False)) == (has_one, False)
    monkeypatch.setenv(_form.VARIABLE, "gpu")
    with pytest.raises(ValueError, match="KERAS_HIDDEN_KERNELS"):
        augment.RandAugment()(pixels(4, 4, 3))


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function])
def test_a_model_that_tf_data_maps_keeps_the_form_for_a_cpu(wrap, monkeypatch):
    monkeypatch.delenv(_form.VARIABLE, raising=False)
    monkeypatch.setattr(_form, "_has_accelerator", lambda: True)
    forms = []

    def record(rows, *_, batched, **__):
        forms.append(batched)
        return rows

    monkeypatch.setattr(_drawn_steps, "draw_and_apply", record)
    x = pixels(2, 4, 4, 3)
    model = keras.Sequential([keras.Input((4, 4, 3)), augment.RandAugment()])
    tf.data.Dataset.from_tensors(x).map(wrap(lambda x: model(x, training=True)))
    tf.function(lambda x: model(x, training=True)).get_concrete_function(x)
    assert forms == [False, True]


def test_the_codes_of_the_ops_are_those_of_the_c_kernels():
    header = ROOT / "keras_hidden/augment/_native/arithmetic/kernels.h"
    names = re.search(r"enum \{([^}]*)\} OpCode", header.read_text())[1]
    in_c = re.findall(r"[A-Z]+", names.replace("_", ""))
    in_python = [op.name.upper() for op in _ops.TABLE if not op.in_boxes]
    assert in_c[: len(in_python)] == in_python
