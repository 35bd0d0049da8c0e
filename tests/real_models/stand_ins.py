"""Tasks without keras-hub: `fit` applies their preprocessor, and a call does not."""

from types import MappingProxyType

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from tests.real_models.models import TEXTS, WORDS
from tests.support import pixels

LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
# Raw images have twice the model's size, and raw labels count from 1.
IMAGES, LABELS = pixels(12, 8, 8, 3), np.arange(12) % 3 + 1
PREPARED = (IMAGES[:, ::2, ::2] / 255 - 0.5).astype("float32")
IDS = np.array(
    [([WORDS.index(w) + 1 for w in text.split()] + [0] * 4)[:4] for text in TEXTS]
)


class Task(keras.Model):
    """Stands for its `network`, so that tests can run that on data prepared by hand."""

    def __init__(self, network):
        inputs = keras.Input(**self.INPUT)
        super().__init__(inputs, network(inputs))
        self.network = network
        self.compile(keras.optimizers.SGD(0.1), LOSS)

    def fit(self, x, **options):
        if not isinstance(x, tf.data.Dataset):
            raise TypeError("Like keras-hub's tasks, it takes no PyDataset.")
        return super().fit(x.map(self.preprocess_samples), **options)

    def train_on_batch(self, *batch, **options):
        return super().train_on_batch(*self.preprocess_samples(*batch), **options)

    def predict_on_batch(self, x):
        return super().predict_on_batch(self.preprocess_samples(x)[0])

    def get_config(self):
        return {"network": keras.saving.serialize_keras_object(self.network)}

    @classmethod
    def from_config(cls, config):
        return cls(keras.saving.deserialize_keras_object(config["network"]))


@keras.saving.register_keras_serializable("tests")
class ImageTask(Task):
    INPUT = MappingProxyType({"shape": (4, 4, 3)})

    def preprocess_samples(self, x, y=None, sample_weight=None):
        backend = tf if tf.is_tensor(x) else keras.ops
        x = backend.cast(x[:, ::2, ::2], "float32") / 255 - 0.5
        return x, None if y is None else y - 1, sample_weight


def token_ids(texts):
    words = tf.strings.split(texts).to_tensor("", shape=(None, 4))
    matches = tf.cast(words[..., None] == WORDS, "int32")
    return tf.reduce_sum(matches * tf.range(1, len(WORDS) + 1), -1)


@keras.saving.register_keras_serializable("tests")
class TextTask(Task):
    INPUT = MappingProxyType({"shape": (4,), "dtype": "int32"})

    def preprocess_samples(self, x, y=None, sample_weight=None):
        return token_ids(x), y, sample_weight


@keras.saving.register_keras_serializable("tests")
class LanguageModel(Task):
    INPUT = MappingProxyType({"shape": (3,), "dtype": "int32"})

    def preprocess_samples(self, x, y=None, sample_weight=None):
        ids = token_ids(x)
        return ids[:, :-1], ids[:, 1:], tf.cast(ids[:, 1:] > 0, "float32")


def _head(rate):
    return [layers.Dense(6, "relu"), layers.Dropout(rate), layers.Dense(3)]


def image_network(rate=0.0):
    stages = [layers.Conv2D(4, 2), layers.BatchNormalization(), layers.Flatten()]
    return keras.Sequential([keras.Input((4, 4, 3)), *stages, *_head(rate)])


def text_network(rate=0.0):
    stages = [layers.Embedding(8, 4), layers.BatchNormalization(), layers.Flatten()]
    return keras.Sequential([keras.Input((4,), dtype="int32"), *stages, *_head(rate)])


def language_model():
    stages = [layers.Embedding(8, 4), layers.Dense(8)]
    return LanguageModel(keras.Sequential([keras.Input((3,), dtype="int32"), *stages]))


def vectorizing(network):
    """No task: a plain model that begins with `TextVectorization`."""
    words = layers.TextVectorization(vocabulary=WORDS, output_sequence_length=4)
    texts = keras.Input((), dtype="string")
    # It keeps id 1 for unknown words.
    model = keras.Model(texts, network(keras.ops.maximum(words(texts) - 1, 0)))
    model.compile("sgd", LOSS)
    return model


def softmax(logits):
    powers = np.exp(np.asarray(logits, "float64"))
    return powers / powers.sum(-1, keepdims=True)


def cross_entropy(logits, ids):
    return -np.log(np.take_along_axis(softmax(logits), ids[..., None], -1))[..., 0]
