"""The net of the dropout experiments, with most of its weights in dense layers."""

import keras
from data_sets import Data
from keras import layers

import keras_hidden as kh


def network(
    data: Data,
    width: int,
    rate: float = 0.0,
    connections: bool = False,
    everywhere: bool = False,
) -> keras.Model:
    """Two convolutions and two dense layers.

    Each dense layer loses its inputs at `rate`, or with `connections` its weights.
    `everywhere` also drops pixels at a fifth of that, and feature maps at half of it.
    """
    stages = [keras.Input(data.shape), layers.Rescaling(1 / 64, -2)]
    for filters, share in ((width, 0.2), (2 * width, 0.5)):
        if everywhere:
            stages.append(kh.layers.ScheduledDropout(share * rate))
        stages.append(layers.Conv2D(filters, 3, 2, "same", activation="relu"))
    stages += [layers.MaxPooling2D(padding="same"), layers.Flatten()]
    for dense in (layers.Dense(16 * width, "relu"), layers.Dense(data.classes)):
        if connections:
            stages.append(kh.layers.DropConnect(dense, rate))
        else:
            stages += [kh.layers.ScheduledDropout(rate), dense]
    return keras.Sequential(stages)
