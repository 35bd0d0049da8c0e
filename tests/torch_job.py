"""Uses the package on PyTorch, where any import of TensorFlow fails."""

import sys

sys.modules["tensorflow"] = None

import keras  # noqa: E402
import numpy as np  # noqa: E402
from keras import layers, ops  # noqa: E402

import keras_hidden as kh  # noqa: E402

keras.utils.set_random_seed(0)
x = np.random.default_rng(0).normal(3, 5, (32, 3, 4)).astype("float32")
y = np.arange(32) % 2
first = layers.Dense(4, name="first")
model = keras.Sequential(
    [
        keras.Input((3, 4)),
        layers.Masking(),
        first,
        kh.layers.BatchRenormalization(),
        kh.layers.LSTM(4, normalization="batch"),
        kh.layers.ScheduledDropout(0.5),
        kh.layers.WeightNormalization(layers.Dense(2, "softmax")),
    ]
)
model.compile(keras.optimizers.AdamW(), "sparse_categorical_crossentropy")

kh.prefit.reinitialize(model, verbose=0)
kh.prefit.lsuv(model, x, verbose=0)
kernel, bias = first.get_weights()
assert abs(np.var(x @ kernel + bias) - 1) < 0.03
kh.prefit.batch_statistics(model, x, verbose=0)
callbacks = [kh.callbacks.CurriculumDropout(), kh.callbacks.RegularizationWindow(end=1)]
history = model.fit(x, y, epochs=2, callbacks=callbacks, verbose=0)
assert history.history["regularized"] == [1, 0]
assert kh.uncertainty.mc_predict(model, x, 2, verbose=0).variance.any()
folded = kh.retrofit.fold(model)
assert ops.max(abs(folded(x) - model(x))) < 1e-4
inputs = keras.Input((3, 4))
block = keras.Model(inputs, layers.MultiHeadAttention(1, 2)(inputs, inputs))
edited = kh.retrofit.wrap(block, kh.layers.WeightNormalization)
edited = kh.retrofit.add_dropout(edited, 0.5, layers="query", verbose=0)
assert ops.max(abs(edited(x) - block(x))) < 1e-4
edited.compile("sgd", "mse")
before = edited.get_weights()
edited.train_on_batch(x, x)
assert (edited.get_weights()[0] != before[0]).any()
images = np.random.default_rng(0).integers(0, 256, (4, 8, 8, 3), "uint8")
recipe = kh.augment.Compose(
    [kh.augment.PolicyOp("TranslateX", 0), kh.augment.RandAugment(1, ops=["Invert"])]
)
assert (ops.convert_to_numpy(recipe(images)) == 255 - images).all()
try:
    assert kh.diagnose(model, x, verbose=0).layers[1].gradient.size > 0
    kh.prefit.data_dependent(model, x, verbose=0)
except NotImplementedError as error:
    assert not hasattr(ops, "grad") and "torch backend" in str(error)
print("done")
