"""Labels, last activations and losses that do not fit one another."""

import keras
import numpy as np
import pytest
from keras import layers, losses, ops

from tests.advice.support import (
    SPARSE,
    TARGET,
    YES,
    X,
    Y,
    batches,
    diagnose,
    net,
    only,
    problems,
    run,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*(num_classes|size 1|from_logits)")
HOT, SEVERAL = np.eye(4, dtype="float32")[Y], (X[:, :4] + X[:, 4:] > 0) * 1.0


def squeezed_error(y_true, y_pred):
    return ops.mean(ops.square(y_true - y_pred[:, 0]))


def overlap(y_true, y_pred):
    return 2 * ops.sum(y_true * y_pred) / (ops.sum(y_true) + ops.sum(y_pred))


def twice():
    model = net()
    model.add(layers.Softmax())
    return model


MISMATCHES = {
    "one unit": lambda: (net(1, "sigmoid", "categorical_crossentropy"), YES),
    "labels 1 and 2": lambda: (net(1, "sigmoid", "bce"), YES + 1),
    "labels -1 and 1": lambda: (net(1, "sigmoid", "bce"), 2 * YES - 1),
    "four classes, one sigmoid": lambda: (net(1, "sigmoid", "bce"), Y),
    "ids from 1": lambda: (net(), Y + 1),
    "ids with gaps": lambda: (net(), 10 * Y),
    "a marker": lambda: (net(), np.where(np.arange(600) % 9, Y, 255)),
    "padding": lambda: (net(6), np.where(np.arange(600) % 9, Y, -100)),
    "too few units": lambda: (net(3), Y),
    "one-hot, sparse loss": lambda: (net(), HOT),
    "ids, one-hot loss": lambda: (net(loss="categorical_crossentropy"), Y),
    "several labels": lambda: (net(loss="bce"), SEVERAL),
    "broadcast": lambda: (net(3, None, "mse"), TARGET[:, None]),
    "broadcast in a loss": lambda: (net(1, None, squeezed_error), TARGET[:, None]),
    "sign": lambda: (net(1, "sigmoid", overlap), YES),
    "relu": lambda: (net(1, "relu", "mse"), TARGET),
    "sigmoid": lambda: (net(1, "sigmoid", "mae"), 500 + 90 * TARGET),
    "cut logits": lambda: (net(1, "relu", losses.BinaryCrossentropy(True)), YES),
    "hinge": lambda: (net(1, "sigmoid", "hinge"), YES),
    "zero percent": lambda: (net(1, None, "mape"), np.maximum(TARGET, 0)),
    "poisson": lambda: (net(1, None, "poisson"), Y * 1.0),
    "softmax twice": lambda: (twice(), Y),
}


@pytest.mark.parametrize("name", MISMATCHES)
def test_each_mismatch_is_named_and_its_line_clears_it(name):
    model, y = MISMATCHES[name]()
    finding = only("loss_mismatch", model, (X[:256], y[:256]))
    assert problems(*run(finding, model=model, data=(X[:256], y[:256]))) == []


def test_a_line_changes_datasets_and_the_validation_data_alike():
    data, held_out = batches(X[:64], Y[:64] + 1), (X[64:128], Y[64:128] + 1)
    finding = only("loss_mismatch", net(), data, validation_data=held_out)
    assert "they are 1, 2, 3, 4" in finding.message
    data, held_out = run(finding, data=data, validation_data=held_out)
    labels = np.concatenate([*(y for _, y in data), held_out[1]])
    np.testing.assert_array_equal(labels, Y[:128])


def test_a_users_loss_that_broadcasts_has_no_gradient_or_raises():
    def wrong(y_true, y_pred):
        return ops.mean(ops.abs(y_true - ops.round(y_pred)))

    def broken(y_true, y_pred):
        return ops.reshape(y_pred, (7,))

    def gaussian(y_true, y_pred):
        mean, log_variance = y_pred[:, 0], y_pred[:, 1]
        return (y_true - mean) ** 2 * ops.exp(-log_variance) + log_variance

    assert problems(net(2, None, gaussian), (X, TARGET)) == []
    column = X, TARGET[:, None]
    assert "broadcast" in only("loss_mismatch", net(2, None, gaussian), column).message
    for loss, told in [(wrong, "gradient is 0"), (broken, "fails on these labels")]:
        assert told in only("loss_mismatch", net(1, None, loss), (X, TARGET)).message


def test_per_pixel_labels_are_checked():
    images = X[:64].reshape(8, 8, 8, 1)
    model = keras.Sequential([keras.Input((8, 8, 1)), layers.Conv2D(1, 1)])
    model.compile("adam", losses.BinaryCrossentropy(from_logits=True))
    masks = (images > 0).astype("uint8")
    assert problems(model, (images, masks)) == []
    finding = only("loss_mismatch", model, (images, 255 * masks))
    np.testing.assert_array_equal(run(finding, data=(images, 255 * masks))[0][1], masks)


@pytest.mark.parametrize(("mean", "deviation"), [(3e5, 1e5), (0, 1e-4)])
def test_after_the_line_it_trains_as_on_standardized_targets(mean, deviation):
    target = (TARGET - TARGET.mean()).astype("float64")
    model, twin = net(1, None, "mse", "sgd"), net(1, None, "mse", "sgd")
    twin.set_weights(model.get_weights())
    data = X, mean + deviation * target
    finding = only("unscaled_target", model, data)
    assert finding.numbers["deviation"] == pytest.approx(deviation, rel=1e-4)
    (model,) = run(finding, model=model)
    model.train_on_batch(*data), twin.train_on_batch(X, target)
    predicted = (np.array(model(X)) - mean) / deviation
    np.testing.assert_allclose(predicted, twin(X), atol=5e-3)
    assert problems(model, data) == []


@pytest.mark.parametrize("by_name", [False, True])
def test_one_output_of_several_is_named_and_mended(by_name):
    inputs = keras.Input((8,))
    kind = layers.Dense(4, "softmax", name="kind")(inputs)
    price = layers.Dense(1, name="price")(inputs)
    model = keras.Model(inputs, [kind, price])

    def both(*parts):
        return (
            dict(zip(model.output_names, parts, strict=True))
            if by_name
            else list(parts)
        )

    model.compile("adam", both(SPARSE, "mse"))
    data = X[:256], both(Y[:256] + 1, TARGET[:256])
    assert only("loss_mismatch", model, data).message.startswith("Output 'kind'")
    data = X[:256], both(Y[:256], 1e4 * TARGET[:256])
    finding = only("unscaled_target", model, data)
    (model,) = run(finding, model=model)
    assert problems(model, data) == [] and model.train_on_batch(*data)[0] < 10


def test_a_line_keeps_the_optimizer_and_the_metrics():
    schedule = keras.optimizers.schedules.CosineDecay(0.05, 500)
    optimizer = keras.optimizers.SGD(schedule, momentum=0.5, clipnorm=2.0)
    model = net(1, "relu", "mse", optimizer, metrics=["mae"])
    before = model.get_compile_config()
    run(only("loss_mismatch", model, (X[:256], TARGET[:256])), model=model)
    after, unnamed = model.get_compile_config(), {"name": ""}
    assert model.optimizer is not optimizer and after["metrics"] == ["mae"]
    assert (
        after["optimizer"]["config"] | unnamed
        == before["optimizer"]["config"] | unnamed
    )


def test_penalties_and_a_loss_of_the_whole_batch_are_taken():
    def root(y_true, y_pred):
        return ops.sqrt(ops.mean(ops.square(y_true - y_pred)))

    model = net(1, None, root, hidden=[layers.Dense(4, kernel_regularizer="l2")])
    report = diagnose(model, (X, TARGET), {"loss": [1.0, 0.5, 0.2]})
    assert report.findings == [] and report.layers[0].gradient.size > 0


def test_a_loss_of_which_one_term_broadcasts():
    class Elastic(losses.Loss):
        def call(self, y_true, y_pred):
            squares = ops.square(ops.reshape(y_true, (-1, 1)) - y_pred)
            return ops.mean(squares + ops.abs(y_true - y_pred), -1)

    model = net(1, None, Elastic())
    assert problems(model, (X, TARGET[:, None])) == []
    run(only("loss_mismatch", model, (X, TARGET)), model=model)
    assert model.loss(TARGET, TARGET[:, None]) == 0


@pytest.mark.parametrize("labels", [HOT, Y + 1])
def test_validation_labels_in_another_form(labels):
    held_out = [X[300:], labels[300:]]
    finding = only("loss_mismatch", net(), (X[:300], Y[:300]), validation_data=held_out)
    assert "`validation_data`" in finding.message
