"""On keras-hub's tasks and on ConvNeXt, all agrees with the model's own `predict`."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import keras_hidden as kh
from tests.real_models import models
from tests.real_models.stand_ins import softmax

pytestmark = pytest.mark.slow


def without_dropout(model, data):
    """The mean of passes with one dropout layer on, at a rate that drops nothing."""
    layer = model.output_dropout
    rate, layer.rate = layer.rate, 1e-9
    try:
        return kh.uncertainty.mc_predict(model, data, 2, layers=layer, verbose=0).mean
    finally:
        layer.rate = rate


def reloaded(model, folder):
    model.save(folder / "model.keras")
    return keras.saving.load_model(folder / "model.keras")


def assert_close(got, expected):
    for a, b in zip(*map(keras.tree.flatten, (got, expected)), strict=True):
        np.testing.assert_allclose(a, b, atol=2e-5, rtol=1e-4)


def assert_healthy(model, x, y):
    report = kh.diagnose(model, x if y is None else (x, y), batch_size=32)
    assert not report.findings
    assert any(row.gradient and row.gradient.size > 0 for row in report.layers)


def test_pretrained_resnet(resnet18):
    model, x, y = resnet18
    result = kh.uncertainty.mc_predict(model, x, 2, seed=0, verbose=0)
    assert_close(result.mean, softmax(model.predict(x, verbose=0)))
    assert_healthy(model, x, y)


def test_pretrained_distilbert(distilbert):
    model, x, y = distilbert
    assert_close(without_dropout(model, list(x)), softmax(model.predict(x, verbose=0)))
    assert_healthy(model, pd.Series(x), y)


@pytest.mark.parametrize("build", [models.vit, models.gpt2, models.convnext])
def test_a_healthy_model_gets_a_clean_report(build):
    assert_healthy(*build())


def test_text_comes_raw_in_pairs_or_preprocessed():
    model, x, _ = models.small_distilbert()
    tokens = model.preprocessor(list(x))
    expected = softmax(model(tokens))
    dataset = tf.data.Dataset.from_tensor_slices(x).batch(8)
    for data in (x.astype(str), dataset, tokens):
        assert_close(without_dropout(model, data), expected)
    pairs = list(x), list(x[::-1])
    of_pairs = softmax(model(model.preprocessor(x=pairs)))
    assert_close(without_dropout(model, (pairs,)), of_pairs)
    model.preprocessor = None
    assert_close(without_dropout(model, tokens), expected)


def test_lsuv_gives_unit_variance_on_what_predict_sees():
    model, x, _ = models.vit()
    kh.prefit.lsuv(model, x, seed=0, verbose=0)
    assert model.predict(x, verbose=0).var() == pytest.approx(1, abs=0.03)


def test_uda_trains_a_text_classifier_on_raw_text(tmp_path):
    model, x, y = models.small_distilbert()
    trainer = kh.training.UDA(model, confidence=0)
    trainer.compile("sgd", model.loss)
    data = trainer.stream((x, y), x, kh.text.EDA({}), ratio=1)
    logs = trainer.fit(data, shuffle=False, verbose=0).history
    assert logs["confident"] == [1]
    expected = model(model.preprocessor(list(x)))
    assert_close(reloaded(trainer, tmp_path).predict(list(x), verbose=0), expected)


def test_an_augmenting_wrapper_trains_vit_on_raw_pixels(tmp_path):
    model, x, y = models.vit()
    trainer = kh.training.SmartAugmentation(model, sources=1)
    trainer.compile("sgd", model.loss)
    logs = trainer.fit(x, y, validation_data=(x, y), verbose=0).history
    assert logs["val_loss"] == pytest.approx(model.evaluate(x, y, verbose=0)[:1], 1e-4)
    loaded = reloaded(trainer, tmp_path)
    assert_close(loaded.predict(x, verbose=0), model.predict(x, verbose=0))


def test_a_tied_language_model_has_the_tasks_loss():
    model, x, _ = models.gpt2()
    tied = kh.regularizers.TiedModel(model, model)
    tied.compile("sgd", model.loss)
    assert tied.test_on_batch(x) == pytest.approx(model.test_on_batch(list(x))[0], 1e-5)


def test_a_detector_is_diagnosed_and_tied_but_not_averaged():
    model, x, y = models.retinanet()
    assert_healthy(model, x, y)
    tied = kh.regularizers.TiedModel(model, model)
    tied.compile("sgd", model.loss, run_eagerly=True)
    model.run_eagerly = True
    expected = model.evaluate(x, y, verbose=0, return_dict=True)
    assert tied.evaluate(x, y, verbose=0, return_dict=True) == pytest.approx(expected)
    assert_close(tied.predict(x, verbose=0), model.predict(x, verbose=0))
    with pytest.raises(ValueError, match="An ensemble cannot average"):
        kh.uncertainty.Ensemble([model, tied])


def test_bagged_tasks_reload_with_the_loss_that_they_were_given(tmp_path):
    def build_model():
        model = models.vit()[0]
        model.compile(
            "sgd", keras.losses.BinaryCrossentropy(from_logits=True), metrics=[]
        )
        return model

    _, x, y = models.vit()
    ensemble = kh.uncertainty.bagging(build_model, (x, np.eye(3)[y]), 2, verbose=0)
    logits = np.array([member.predict(x, verbose=0) for member in ensemble.members])
    expected = np.mean(1 / (1 + np.exp(-logits)), 0)
    assert_close(reloaded(ensemble, tmp_path).predict(x, verbose=0), expected)
