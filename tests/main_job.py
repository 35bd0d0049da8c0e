"""The main job as a user writes it. Tests run it in other environments."""

import keras
import numpy as np

import keras_hidden as kh

rng = np.random.default_rng(0)
labels = np.arange(70) % 2
images = (rng.integers(0, 60, (70, 8, 8, 3)).T + 190 * labels).T.astype("uint8")

keras.utils.set_random_seed(0)
model = keras.Sequential(
    [
        keras.Input((8, 8, 3)),
        keras.layers.Rescaling(1 / 127.5, offset=-1),
        kh.augment.RandomFlip(),
        keras.layers.Conv2D(8, 3, activation="relu"),
        keras.layers.Flatten(),
        kh.layers.ScheduledDropout(0.5),
        keras.layers.Dense(2, activation="softmax"),
    ]
)
model.compile(
    keras.optimizers.Adam(0.01),
    "sparse_categorical_crossentropy",
    metrics=["accuracy"],
    jit_compile=True,
)
augment = kh.augment.AutoAugment("cifar10", seed=0)
train = augment.stream((images, labels), batch_size=16, shuffle=True)
lsuv = kh.callbacks.LSUV(train)
history = model.fit(
    train,
    epochs=4,
    callbacks=[lsuv, kh.callbacks.CurriculumDropout()],
    shuffle=False,
    verbose=0,
).history

assert model.jit_compile is True
assert all(abs(row.variance - 1) < 0.05 for row in lsuv.report)
rates = 0.5 * (1 - np.exp(-10 / 20 * np.array([4, 9, 14, 19])))
np.testing.assert_allclose(history["dropout_rate"], rates, rtol=1e-5)
np.testing.assert_allclose(model.layers[-2].current_rate.numpy(), rates[-1], rtol=1e-5)
assert model.evaluate(images, labels, verbose=0)[1] > 0.9
assert not np.array_equal(augment(images), augment(images))
print(kh.augment.kernels.form())
print(keras.backend.backend(), kh.__file__)
