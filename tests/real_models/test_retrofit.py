"""Retrofits on keras-hub's tasks and on ConvNeXt."""

import keras
import numpy as np
import pytest
from keras import layers

import keras_hidden as kh
from keras_hidden import retrofit
from keras_hidden._core.model.layer_kinds import DropRate
from keras_hidden._core.model.walk import all_layers
from tests.real_models import models
from tests.support import python

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error:.*out of reach")]


def count(model, kind):
    return sum(isinstance(layer, kind) for layer in all_layers(model))


def kernels(model):
    return [weight.numpy() for weight in model.weights if weight.name == "kernel"]


def predictions(model, x):
    model.run_eagerly = True
    try:
        return keras.tree.flatten(model.predict(x, verbose=0))[0]
    finally:
        model.run_eagerly = False


@pytest.mark.parametrize(
    "make", [models.vit, models.gpt2, models.retinanet, models.convnext]
)
def test_every_kernel_is_reached_and_the_result_trains_and_reloads(make, tmp_path):
    model, x, y = make()
    new = retrofit.add_regularizer(model, keras.regularizers.L2(0.5))
    new = retrofit.wrap(new, kh.layers.WeightNormalization)
    new.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    expected = keras.tree.flatten(model(first_inputs(model, x)))[0]
    penalty = 0.5 * sum((kernel**2).sum() for kernel in kernels(model))
    for one in (new, loaded):
        assert isinstance(one, type(model))
        assert count(one, kh.layers.WeightNormalization) == len(kernels(model))
        assert float(sum(one.losses)) == pytest.approx(penalty, rel=1e-4)
        outputs = keras.tree.flatten(one(first_inputs(one, x)))[0]
        np.testing.assert_allclose(outputs, expected, atol=1e-4)
    new.run_eagerly = True
    new.fit(x, y, verbose=0)
    pairs = zip(kernels(new), kernels(loaded), strict=True)
    assert all((after != before).any() for after, before in pairs)


def first_inputs(model, x):
    if getattr(model, "preprocessor", None) is None:
        return x
    x = x.tolist() if x.dtype == object else x
    return keras.utils.unpack_x_y_sample_weight(model.preprocessor(x))[0]


def test_a_head_beside_a_vit_changes_and_the_backbone_keeps_its_very_class():
    backbone, inputs = models.vit()[0].backbone, keras.Input((16, 16, 3))
    model = keras.Model(inputs, layers.Dense(4, name="head")(backbone(inputs)[:, 0]))
    new = retrofit.wrap(model, kh.layers.WeightNormalization, where="head")
    assert type(new.layers[1]) is type(backbone) and new.layers[1] is not backbone
    x = np.ones((2, 16, 16, 3))
    np.testing.assert_allclose(new(x), model(x), atol=1e-5)


def test_gpt2_generates_the_same_text_with_its_own_sampler():
    model = models.gpt2()[0]
    model.compile(sampler="greedy", run_eagerly=True)
    new = retrofit.wrap(retrofit.replace_dropout(model), kh.layers.DropConnect)
    assert new.generate("a", max_length=6) == model.generate("a", max_length=6)


def test_convnexts_stochastic_depth_becomes_schedulable():
    model, x, _ = models.convnext()
    new = retrofit.replace_dropout(model)
    rates = [one.rate for one in all_layers(new) if isinstance(one, DropRate)]
    assert sorted(rates) == pytest.approx([0.075, 0.15, 0.225, 0.3])
    np.testing.assert_allclose(new(x), model(x), atol=1e-6)


def test_pretrained_resnet_keeps_its_classes_and_its_frozen_statistics(
    resnet18, tmp_path
):
    model, x, _ = resnet18
    new = retrofit.freeze_batch_norm(model)
    assert type(new) is type(model) and new.preprocessor is not model.preprocessor
    new.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    # The kernels and the head's bias.
    assert len(loaded.trainable_weights) == len(kernels(model)) + 1
    np.testing.assert_allclose(predictions(loaded, x), predictions(model, x), atol=1e-5)


def test_pretrained_distilbert_is_penalized_and_scheduled_throughout(distilbert):
    model, x, _ = distilbert
    new = retrofit.add_regularizer(model, keras.regularizers.L2(0.5))
    # Six blocks with six kernels each, and two in the head.
    assert len(new.losses) == 38
    new = retrofit.replace_dropout(new)
    assert len(new.losses) == 38 and count(new, layers.Dropout) == 0
    np.testing.assert_allclose(predictions(new, x), predictions(model, x), atol=1e-5)


def test_a_text_task_reloads_in_a_new_process_with_its_vocabulary(tmp_path):
    model, x, _ = models.small_distilbert()
    new = retrofit.wrap(retrofit.replace_dropout(model), kh.layers.WeightNormalization)
    with pytest.raises(ValueError, match="A preset cannot hold"):
        new.save_to_preset(tmp_path / "preset")
    new.save(tmp_path / "model.keras")
    script = f"""
import keras, numpy as np, keras_hidden
from tests.real_models import models
models.hub()
model = keras.saving.load_model({str(tmp_path / "model.keras")!r})
np.save({str(tmp_path / "outputs.npy")!r}, model.predict(models.TEXTS, verbose=0))
"""
    python("-c", script)
    outputs = np.load(tmp_path / "outputs.npy")
    np.testing.assert_allclose(outputs, predictions(model, x), atol=1e-5)
