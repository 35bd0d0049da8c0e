import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import keras_hidden as kh
from keras_hidden import retrofit
from keras_hidden._core.model.walk import all_layers
from tests.support import assert_same_arrays, normal

X, Y = normal(16, 5, 6, mean=1), normal(16, 2, seed=1)


def tangled():
    """Nested, with a frozen base, a shared layer, plain ops and mixed dtypes."""
    base = keras.Sequential(
        [layers.Dense(6, name="frozen"), layers.Dropout(0.1)], name="base"
    )
    shared, inputs = (
        layers.Dense(6, lambda z: z / 2, name="shared"),
        keras.Input((5, 6), name="in"),
    )
    inner = keras.Sequential(
        [
            shared,
            layers.BatchNormalization(name="norm"),
            layers.SpatialDropout1D(0.2, name="drop"),
        ],
        name="inner",
    )
    x = inner(2 * shared(base(inputs)))
    x = layers.TimeDistributed(layers.Dense(4, name="each"))(x)
    x = layers.Bidirectional(layers.GRU(3, name="gru"))(
        layers.Lambda(lambda v: keras.ops.sin(v), name="sin", dtype="float64")(x)
    )
    model = keras.Model(inputs, layers.Dense(2, name="head")(x), name="whole")
    base.trainable = False
    model.set_weights(
        [w + abs(normal(*w.shape, scale=0.1)) for w in model.get_weights()]
    )
    model.compile(keras.optimizers.SGD(0.05), "mse", metrics=["mae"])
    return model


def named(model):
    return {layer.name: layer for layer in all_layers(model)}


@pytest.mark.parametrize(
    "change",
    [
        retrofit.replace_dropout,
        retrofit.freeze_batch_norm,
        lambda model: retrofit.replace_normalization(model, "renorm"),
        lambda model: retrofit.add_regularizer(model, "l2"),
        lambda model: retrofit.wrap(
            model, kh.layers.WeightNormalization, [layers.Dense, layers.GRU]
        ),
        lambda model: retrofit.fold(retrofit.wrap(model, kh.layers.DropConnect)),
    ],
)
@pytest.mark.slow
def test_the_copy_keeps_everything_and_trains_alone(change):
    model = tangled()
    before, copy = model.get_weights(), change(model)
    np.testing.assert_allclose(copy(X), model(X), atol=1e-5)
    assert not set(map(id, all_layers(copy))) & set(map(id, all_layers(model)))
    old, new = named(model), named(copy)
    for name in (
        "whole",
        "base",
        "frozen",
        "shared",
        "each",
        "sin",
        "in",
        "forward_gru",
        "head",
    ):
        assert (new[name].trainable, new[name].dtype) == (
            old[name].trainable,
            old[name].dtype,
        )
    assert new["inner"].layers[0] is copy.get_layer("shared")
    frozen = new["base"].get_weights()
    assert copy.train_on_batch(X, Y, return_dict=True).keys() == {"loss", "mae"}
    assert not np.allclose(copy(X), model(X))
    assert_same_arrays(new["base"].get_weights(), frozen)
    assert_same_arrays(model.get_weights(), before)
    assert model.optimizer.iterations.numpy() == 0


def test_dropout_becomes_schedulable_as_the_callbacks_error_says(tmp_path):
    stages = [layers.SpatialDropout1D(0.5), layers.Dropout(0.25, (None, 1, 6))]
    model = keras.Sequential(
        [keras.Input((5, 6)), *stages, layers.Flatten(), layers.Dense(2)]
    )
    model.compile("sgd", "mse")
    with pytest.raises(ValueError, match=r"kh\.retrofit\.replace_dropout"):
        model.fit(X, Y, callbacks=[kh.callbacks.CurriculumDropout()], verbose=0)
    retrofit.replace_dropout(model).save(tmp_path / "model.keras")
    copy = keras.saving.load_model(tmp_path / "model.keras")
    for layer, kept in zip(copy.layers, (2, 4 / 3), strict=False):
        dropped = np.asarray(layer(np.ones_like(X), training=True))
        assert (
            np.unique(dropped) == pytest.approx([0, kept])
            and not np.ptp(dropped, 1).any()
        )
    assert copy.fit(
        X, Y, callbacks=[kh.callbacks.CurriculumDropout()], verbose=0
    ).history


@pytest.mark.parametrize(
    ("kind", "shape", "told"),
    [
        ("group", (4, 4, 64), "GroupNormalization with 32 groups"),
        ("group", (4, 4, 50), "GroupNormalization with 25 groups"),
        ("group", (4, 4, 37), "GroupNormalization with 1 groups"),
        ("group", (24,), "GroupNormalization with 3 groups"),
        ("instance", (4, 4, 3), "InstanceNormalization"),
        ("instance", (24,), "LayerNormalization"),
        ("layer", (4, 6), "LayerNormalization"),
        ("switchable", (4, 4, 3), "SwitchableNormalization"),
    ],
)
def test_normalization_is_replaced_with_its_scales_and_warns_if_trained(
    kind, shape, told, capsys, recwarn
):
    norm = layers.BatchNormalization(
        name="norm", gamma_initializer=keras.initializers.Constant(3)
    )
    model, x = (
        keras.Sequential([keras.Input(shape), norm]),
        normal(64, *shape, scale=5, mean=2),
    )
    copy = retrofit.replace_normalization(model, kind)
    assert capsys.readouterr().out == f"norm: {told}\n" and not recwarn
    assert np.std(copy(x, training=True)) == pytest.approx(3, rel=0.05)
    model(x, training=True)
    with pytest.warns(UserWarning, match="freeze_batch_norm"):
        retrofit.replace_normalization(model, kind)


def test_nested_wrappers_fold_to_the_same_predictions():
    wrapped = retrofit.wrap(
        tangled(), kh.layers.SpectralNormalization, ["head", layers.GRU]
    )
    wrapped = retrofit.wrap(wrapped, kh.layers.WeightNormalization, "head")
    wrapped.train_on_batch(X, Y)
    folded = retrofit.fold(wrapped)
    assert {type(x).__module__.split(".")[0] for x in all_layers(folded)} == {"keras"}
    np.testing.assert_allclose(folded(X), wrapped(X), atol=1e-5)
    assert np.linalg.norm(
        named(folded)["forward_gru"].get_weights()[0], 2
    ) == pytest.approx(1, abs=0.01)
    with pytest.raises(ValueError, match="already"):
        retrofit.wrap(wrapped, kh.layers.WeightNormalization)


def test_a_regularizer_adds_to_those_there_and_is_saved(tmp_path):
    stages = [
        layers.SeparableConv1D(4, 1),
        layers.LSTM(3),
        kh.layers.DropConnect(
            layers.Dense(3, kernel_regularizer=keras.regularizers.L1(0.5))
        ),
        layers.Dense(2, trainable=False),
    ]
    model = keras.Sequential([keras.Input((5, 6)), *stages])
    kernels = [w.numpy() for w in model.trainable_weights if "kernel" in w.name]
    expected = 0.1 * sum((k**2).sum() for k in kernels) + 0.5 * abs(kernels[-1]).sum()
    retrofit.add_regularizer(model, keras.regularizers.L2(0.1)).save(
        tmp_path / "model.keras"
    )
    assert float(
        sum(keras.saving.load_model(tmp_path / "model.keras").losses)
    ) == pytest.approx(expected)


def test_adapted_preprocessing_survives():
    texts = tf.constant(["a b b", "c b", "d"])
    vectorize, norm = (
        layers.TextVectorization(output_mode="tf_idf"),
        layers.Normalization(),
    )
    vectorize.adapt(texts)
    norm.adapt(vectorize(texts))
    model = keras.Sequential(
        [keras.Input((), dtype="string"), vectorize, norm, layers.Dropout(0.5)]
    )
    np.testing.assert_allclose(
        retrofit.replace_dropout(model)(texts), model(texts), atol=1e-6
    )


def test_a_call_that_can_change_nothing_says_why():
    model = keras.Sequential([keras.Input((6,)), layers.Dense(2, name="block")])
    for call, message in [
        (lambda: retrofit.replace_dropout(model), "no stock dropout"),
        (
            lambda: retrofit.replace_dropout(model, where="blok"),
            "`layers`.*mean 'block'",
        ),
        (
            lambda: retrofit.replace_dropout(tangled().get_layer("base")),
            "Frozen layers count only",
        ),
        (
            lambda: retrofit.replace_dropout(keras.Sequential([layers.Dropout(0.5)])),
            "no weights yet",
        ),
        (lambda: retrofit.fold(model.layers[0]), "must be a Keras model"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()


@pytest.mark.slow
def test_an_application_is_copied_whole():
    model = keras.applications.MobileNetV3Small(weights=None, input_shape=(32, 32, 3))
    x = normal(4, 32, 32, 3, scale=50, mean=120)
    kh.prefit.batch_statistics(model, x, verbose=0)
    copy = retrofit.wrap(
        retrofit.freeze_batch_norm(model), kh.layers.WeightNormalization
    )
    np.testing.assert_allclose(retrofit.fold(copy)(x), model(x), atol=1e-4)
    assert [layer.name for layer in copy.layers] == [
        layer.name for layer in model.layers
    ]


def test_padding_stays_out_of_a_replaced_normalization():
    stages = [layers.Embedding(9, 8, mask_zero=True), layers.BatchNormalization()]
    model = keras.Sequential(
        [keras.Input((None,)), *stages, layers.GlobalAveragePooling1D()]
    )
    copy = retrofit.replace_normalization(model, "group")
    np.testing.assert_allclose(
        copy(np.array([[1, 2, 0, 0]])), copy(np.array([[1, 2]])), atol=1e-5
    )


def test_weight_decay_exclusions_carry_over_and_so_does_the_class():
    class Own(keras.Sequential):
        pass

    model = Own([keras.Input((6,)), layers.Dense(2, bias_initializer="ones")])
    model.compile(keras.optimizers.SGD(1.0, weight_decay=0.5), lambda y, p: 0 * p)
    model.optimizer.exclude_from_weight_decay(var_names=["bias"])
    copy = retrofit.add_regularizer(model, keras.regularizers.L2(0.0))
    assert type(copy) is Own
    copy.train_on_batch(X[:, 0], Y)
    assert_same_arrays(copy.get_weights(), [model.get_weights()[0] / 2, np.ones(2)])
