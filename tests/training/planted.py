"""Small problems with a known answer, and tiny models whose steps NumPy can follow."""

import keras
import numpy as np
from keras import layers
from scipy import special

from tests.support import normal

LOSS = "sparse_categorical_crossentropy"


def squares(count, seed=0):
    """Grey 8 x 8 images: a bright square on noise, in the corner that is the class."""
    y = np.arange(count) % 4
    x = np.random.default_rng(seed).integers(20, 60, (count, 8, 8, 1), "uint8")
    for image, label in zip(x, y, strict=True):
        image[label // 2 * 4 :, label % 2 * 4 :][:4, :4] += 170
    return x, y


def classifier(*hidden, rate=0.02):
    stages = [layers.Rescaling(1 / 128, -1), layers.Flatten(), *hidden]
    model = keras.Sequential(
        [keras.Input((8, 8, 1)), *stages, layers.Dense(4, "softmax")]
    )
    model.compile(keras.optimizers.Adam(rate), LOSS)
    return model


def compiled(trainer, rate=0.02, loss=LOSS, **options):
    trainer.compile(keras.optimizers.Adam(rate), loss, **options)
    return trainer


def entropies(model, x, y):
    return -np.log(np.asarray(model(x))[np.arange(len(y)), y])


class Spy(keras.Layer):
    """Keeps the batches that pass through it in an eager step."""

    def __init__(self):
        super().__init__()
        self.__dict__["seen"] = []

    def call(self, x):
        if hasattr(x, "numpy"):
            self.seen.append(x.numpy().astype("float64"))
        return x

    def compute_output_shape(self, shape):
        return shape


def linear(shape, units, *, before=(), after=(), seed=0):
    """A model with one weight, the kernel that multiplies its flattened input."""
    dense = layers.Dense(units, use_bias=False)
    model = keras.Sequential(
        [keras.Input(shape), *before, layers.Flatten(), dense, *after]
    )
    dense.kernel.assign(normal(*dense.kernel.shape, scale=0.5, seed=seed))
    return model


def linear_classifier(*before):
    """For grey 2 x 2 images and four classes. `log_chances` is its formula."""
    before = [*before, layers.Rescaling(1 / 255)]
    return linear((2, 2, 1), 4, before=before, after=[layers.Softmax()])


def flat(x):
    return np.reshape(x, (len(x), -1)).astype("float64")


def log_chances(kernel, x):
    return special.log_softmax(flat(x) / 255 @ kernel, 1)


def cross_entropies(kernel, x, y):
    return -log_chances(kernel, x)[np.arange(len(y)), y]


def judge_loss(kernel, real, fakes):
    """A linear discriminator's mean of `-log D(real)` and `-log(1 - D(fake))`."""
    on_real, on_fakes = (special.expit(flat(x) @ kernel) for x in (real, fakes))
    return -(np.log(on_real).mean() + np.log(1 - on_fakes).mean()) / 2


class Twin:
    """A copy of a weight, which follows finite differences of a NumPy formula."""

    def __init__(self, weight, optimizer=None):
        self._weight, self._copy = weight, keras.Variable(weight.numpy())
        self._optimizer = optimizer or keras.optimizers.SGD(1.0)

    @property
    def value(self):
        return self._copy.numpy().astype("float64")

    def descend(self, loss):
        """One step. Gives the loss before it."""
        start = self.value
        nudges = 1e-6 * np.eye(start.size).reshape(-1, *start.shape)
        slopes = [(loss(start + h) - loss(start - h)) / 2e-6 for h in nudges]
        assert np.abs(slopes).max() > 1e-3
        gradient = np.reshape(slopes, start.shape).astype("float32")
        self._optimizer.apply([keras.ops.convert_to_tensor(gradient)], [self._copy])
        return loss(start)

    def check(self, tolerance=1e-5):
        np.testing.assert_allclose(self._weight.numpy(), self.value, atol=tolerance)


def stepped(trainer, *batch, rate=1.0, loss=LOSS):
    """The logs of one eager step of plain SGD."""
    trainer.compile(keras.optimizers.SGD(rate), loss, run_eagerly=True)
    return trainer.train_on_batch(*batch, return_dict=True)
