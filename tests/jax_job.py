"""Uses the package on JAX, where any import of TensorFlow fails."""

import sys

sys.modules["tensorflow"] = None

import keras  # noqa: E402
import numpy as np  # noqa: E402
from keras import layers  # noqa: E402

import keras_hidden as kh  # noqa: E402

keras.utils.set_random_seed(0)
random = np.random.default_rng(0)
x = random.integers(0, 256, (16, 8, 8, 3)).astype("float32")
y = np.arange(16) % 2
recipe = kh.augment.Compose(
    [kh.augment.RandomResizedCrop(8), kh.augment.RandAugment(), kh.augment.Normalize()]
)
model = keras.Sequential(
    [
        keras.Input((8, 8, 3)),
        recipe,
        kh.layers.WeightNormalization(layers.Conv2D(4, 3, activation="relu")),
        kh.layers.BatchRenormalization(),
        kh.layers.DropBlock(0.1, 2),
        kh.layers.LayerScale(1.0),
        kh.layers.StochasticDepth(0.1),
        layers.Reshape((6, 24)),
        kh.layers.LSTM(4, normalization="layer"),
        kh.layers.ScheduledDropout(0.5),
        kh.layers.DropConnect(layers.Dense(2, "softmax")),
    ]
)
optimizer = keras.optimizers.AdamW()
model.compile(optimizer, "sparse_categorical_crossentropy")

kh.prefit.data_dependent(model, x, verbose=0)
# LSUV keeps the biases, so it needs those of a new model.
kh.prefit.reinitialize(model, verbose=0)
kh.prefit.batch_statistics(model, x, verbose=0)
callbacks = [
    kh.callbacks.LSUV(x, verbose=0),
    kh.callbacks.CurriculumDropout(),
    kh.callbacks.RegularizationWindow(end=1),
]
history = model.fit(x, y, epochs=2, callbacks=callbacks, verbose=0)
assert history.history["regularized"] == [1, 0]
assert kh.uncertainty.mc_predict(model, x, 2, verbose=0).variance.any()
assert kh.diagnose(model, (x, y), history, verbose=0).layers
assert np.allclose(kh.retrofit.fold(model)(x), model(x), atol=1e-4)
invert = kh.augment.RandAugment(1, ops=["Invert"])
assert np.array_equal(invert(x.astype("uint8")), 255 - x)
print(kh.augment.kernels.form())
