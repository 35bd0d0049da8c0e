"""Layers and models as tutorials write them: unregistered, and with few configs."""

import keras
from keras import layers, ops

from tests.support import normal


class TransformerBlock(keras.Layer):
    """No `**kwargs`, no `build` and no `get_config`."""

    def __init__(self, width, rate=0.1):
        super().__init__()
        self.attention = layers.MultiHeadAttention(2, width // 2, dropout=rate)
        self.ffn = keras.Sequential([layers.Dense(8, "relu"), layers.Dense(width)])
        self.norms = [layers.LayerNormalization(), layers.LayerNormalization()]
        self.drop = layers.Dropout(rate)

    def call(self, x):
        x = self.norms[0](x + self.attention(x, x))
        return self.norms[1](x + self.drop(self.ffn(x)))


class Residual(keras.Layer):
    """Makes its layers in `build`, and keeps them in a dict."""

    def build(self, shape):
        self.steps = {
            "conv": layers.Conv1D(shape[-1], 3, padding="same"),
            "norm": layers.BatchNormalization(),
            "drop": layers.SpatialDropout1D(0.25),
        }
        for step in self.steps.values():
            step.build(shape)

    def call(self, x, training=None):
        y = self.steps["norm"](self.steps["conv"](x), training=training)
        return x + self.steps["drop"](ops.relu(y), training=training)


class Net(keras.Model):
    """Declares its head first, and reads a setting of one of its layers."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.head = layers.Dense(2, name="head")
        self.blocks = [Residual(), TransformerBlock(6)]
        self.hidden = layers.Dense(4, "tanh", name="hidden")
        self.temperature = 1.0

    def call(self, x):
        for block in self.blocks:
            x = block(x)
        x = self.hidden(ops.mean(x, 1)) / self.hidden.units
        return self.head(x) / self.temperature


class Backbone(keras.Model):
    """Builds a graph in its constructor, as keras-hub's models do."""

    def __init__(self, classes=2, **kwargs):
        inputs, residual = keras.Input((5, 6)), Residual()
        x = TransformerBlock(6)(residual(inputs))
        x = layers.Dense(4, "tanh", name="hidden")(ops.mean(x, 1))
        super().__init__(inputs, layers.Dense(classes, name="head")(x), **kwargs)
        self.classes, self.residual = classes, residual

    def get_config(self):
        return {"classes": self.classes, "name": self.name}


class Linear(keras.Layer):
    def __init__(self, units, **kwargs):
        super().__init__(**kwargs)
        self.units = units

    def build(self, shape):
        self.w = self.add_weight((shape[-1], self.units), "random_normal")
        self.b = self.add_weight((self.units,), "ones")

    def call(self, x):
        return x @ self.w + self.b


class GAN(keras.Model):
    """Takes models, has no `call`, and has a `compile` of its own."""

    def __init__(self, generator, critic, latent):
        super().__init__()
        self.generator, self.critic, self.latent = generator, critic, latent

    def compile(self, critic_optimizer, loss_fn):
        super().compile()
        self.critic_optimizer, self.loss_fn = critic_optimizer, loss_fn
        self.critic_loss = keras.metrics.Mean(name="critic_loss")

    def train_step(self, data):
        scores = self.critic(data[0])
        self.critic_loss.update_state(self.loss_fn(ops.ones_like(scores), scores))
        return {"critic_loss": self.critic_loss.result()}


CLASSES = {one.__name__: one for one in (TransformerBlock, Residual, Net, Backbone)}
CLASSES["Linear"] = Linear


def in_a_graph():
    stages = [Residual(), TransformerBlock(6), layers.GlobalAveragePooling1D()]
    top = [layers.Dense(4, "tanh", name="hidden"), layers.Dense(2, name="head")]
    return keras.Sequential([keras.Input((5, 6)), *stages, *top])


def trained(make):
    """With weights and statistics that no constructor would give."""
    model = make()
    model(normal(2, 5, 6))
    for index, weight in enumerate(model.weights):
        weight.assign_add(abs(normal(*weight.shape, scale=0.1, seed=index)))
    model.compile(keras.optimizers.SGD(0.05), "mse")
    return model


def gan():
    generator = keras.Sequential([keras.Input((3,)), layers.Dense(8), layers.Dense(6)])
    stages = [layers.Dense(8, "relu", name="hidden"), layers.Dense(1, name="score")]
    model = GAN(generator, keras.Sequential([keras.Input((6,)), *stages]), 3)
    model.compile(keras.optimizers.Adam(0.25), keras.losses.MeanSquaredError())
    return model
