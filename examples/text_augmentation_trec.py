"""Trains a classifier on 500 questions, plain and with EDA or back-translation.

    pip install ".[wordnet,translation]"
    python examples/text_augmentation_trec.py --data train_5500.label TREC_10.label

trec_data.py says where to get the files. docs/evidence.md has the results.
"""

import argparse
import pathlib

import keras
import numpy as np
import tensorflow as tf
import trec_data
from keras import layers

import keras_hidden as kh

METHODS = ("none", "eda", "back-translation")
BATCH_SIZE = 32


def accuracy(train: tf.data.Dataset, test: tuple, classes: int, epochs: int) -> float:
    vectorize = layers.TextVectorization(output_sequence_length=24)
    # Several passes, so that the vocabulary has the words that augmentation brings.
    vectorize.adapt(train.repeat(5).map(lambda texts, labels: texts))
    model = keras.Sequential(
        [
            layers.Embedding(vectorize.vocabulary_size(), 64),
            layers.Conv1D(64, 3, padding="same", activation="relu"),
            layers.GlobalMaxPooling1D(),
            layers.Dropout(0.5),
            layers.Dense(classes, "softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(3e-3), "sparse_categorical_crossentropy")
    train = train.map(lambda texts, labels: (vectorize(texts), labels))
    model.fit(train, epochs=epochs, shuffle=False, verbose=0)
    return np.mean(np.argmax(model(vectorize(test[0])), 1) == test[1])


def back_translation(options: argparse.Namespace) -> kh.text.BackTranslation:
    pairs = zip(options.translators, options.prefixes, strict=False)
    translators = [kh.text.Translator(name, prefix=prefix) for name, prefix in pairs]
    return kh.text.BackTranslation(
        *translators, variants=options.variants, cache=options.cache, seed=0
    )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--data", type=pathlib.Path, nargs=2, metavar=("TRAIN", "TEST"), required=True)
    add("--methods", nargs="+", choices=METHODS, default=METHODS)
    add("--questions", type=int, default=500, help="how many to train on")
    add("--epochs", type=int, default=25)
    add("--seeds", type=int, default=3)
    add("--translators", nargs=2, default=(), help="two models; by default OPUS-MT")
    add("--prefixes", nargs=2, default=("", ""), help="what those two expect in front")
    add("--variants", type=int, default=4, help="the paraphrases per question")
    add("--cache", type=pathlib.Path, help="a folder to keep the translations in")
    options = parser.parse_args(arguments)

    train, test = map(trec_data.read, options.data)
    classes = sorted({name for name, _ in train + test})
    rows = np.random.default_rng(0).permutation(len(train))[: options.questions]
    train, test = (
        ([text for _, text in part], [classes.index(name) for name, _ in part])
        for part in ([train[row] for row in rows], test)
    )
    translate = "back-translation" in options.methods and back_translation(options)
    lines = ["| Augmentation | Test accuracy, % | By seed |", "|---|--:|---|"]
    for method in options.methods:
        scores = []
        for seed in range(options.seeds):
            keras.utils.set_random_seed(seed)
            data = tf.data.Dataset.from_tensor_slices(train)
            data = data.shuffle(len(data)).batch(BATCH_SIZE)
            if method != "none":
                data = (kh.text.EDA() if method == "eda" else translate).stream(data)
            scores.append(100 * accuracy(data, test, len(classes), options.epochs))
        each = ", ".join(f"{score:.1f}" for score in scores)
        lines.append(f"| {method} | {np.mean(scores):.1f} | {each} |")
    print("\n".join(lines))


if __name__ == "__main__":
    main()
