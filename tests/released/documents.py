"""What the released files hold that are no models. These must never change."""

import keras
import numpy as np

import keras_hidden as kh

POLICY = kh.augment.Policy(
    [[("Posterize", 1.0, 7.5), ("Invert", 1.0, None), ("Rotate", 0.0, 2)]],
    mapping="original",
)
SCHEDULE = kh.augment.PolicySchedule(
    [
        kh.augment.Policy([[("Solarize", 0.5, 3)], []]),
        kh.augment.Policy([[("Cutout", 0.2, 9)]], mapping="tpu", sampling="budget"),
        POLICY,
    ]
)


def classifier():
    stages = [keras.layers.Flatten(), keras.layers.Dense(2, "softmax")]
    model = keras.Sequential(
        [keras.Input((4, 4, 3)), keras.layers.Rescaling(1 / 255), *stages]
    )
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


def search(directory, trials=2):
    images = (np.arange(20 * 48) * 37 % 251).astype("uint8").reshape(20, 4, 4, 3)
    options = {"epochs": 1, "folds": 1, "draws": 1, "seed": 0, "verbose": 0}
    return kh.search.fast_auto_augment(
        classifier,
        (images, np.arange(20) % 2),
        trials=trials,
        directory=directory,
        ops=["Invert", "Solarize"],
        **options,
    )


def comparison(directory, seeds=1):
    images = (np.arange(20 * 48) * 37 % 251).astype("uint8").reshape(20, 4, 4, 3)
    techniques = {"flip": kh.augment.RandomFlip(), "L2": keras.regularizers.L2(0.1)}
    options = {"epochs": 1, "seeds": seeds, "seed": 0, "verbose": 0}
    data = images, np.arange(20) % 2
    return kh.compare(classifier, data, techniques, directory=directory, **options)


def paraphrase(cache, change=str.swapcase):
    def translate(sentences):
        return [f"{change(sentence)}!" for sentence in sentences]

    augment = kh.text.BackTranslation(translate, translate, cache=cache, verbose=0)
    return augment("Naïve dogs ran. It rained.", 1)
