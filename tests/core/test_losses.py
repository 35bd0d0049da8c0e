"""The table of losses against Keras's own."""

import keras
import pytest

from keras_hidden._core.model.losses import describe_loss


class Weighted(keras.losses.BinaryCrossentropy):
    pass


@pytest.mark.parametrize(
    ("loss", "family"),
    [
        ("sparse_categorical_crossentropy", "categorical"),
        (keras.losses.categorical_focal_crossentropy, "categorical"),
        (keras.losses.CategoricalGeneralizedCrossEntropy(), "categorical"),
        ("bce", "binary"),
        (Weighted(), "binary"),
        ("squared_hinge", "margin"),
        ("MSE", "regression"),
        (keras.losses.LogCosh(), "regression"),
        ("poisson", "regression"),
    ],
)
def test_a_name_a_function_and_an_instance_find_their_class(loss, family):
    found = describe_loss(loss)
    assert found.family == family
    assert issubclass(getattr(keras.losses, found.class_name), keras.Loss)


@pytest.mark.parametrize("loss", [None, "dice", lambda y, p: y - p, ["mse"]])
def test_other_losses_are_unknown(loss):
    assert describe_loss(loss) is None
