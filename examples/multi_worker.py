"""Trains one model on several machines, each augmenting its own share of the data.

Run it on every machine, with the same --workers and that machine's place among them:

    python examples/multi_worker.py --workers one:2222 two:2222 --index 0

Keras's `fit` fails under MultiWorkerMirroredStrategy, so this has a loop of its own.
"""

import argparse
import json
import os
import pathlib

import keras
import quickstart_data
import tensorflow as tf
from keras import layers

import keras_hidden as kh

BATCH_PER_REPLICA = 16


def network(shape: tuple[int, ...], classes: int) -> keras.Model:
    model = keras.Sequential(
        [
            keras.Input(shape),
            layers.Rescaling(1 / 255),
            layers.Conv2D(16, 3, strides=2, activation="relu"),
            layers.Flatten(),
            kh.layers.ScheduledDropout(0.3),
            layers.Dense(classes, activation="softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--workers", nargs="+", required=True, help="each machine's host:port")
    add("--index", type=int, required=True, help="this machine's place, from 0")
    add("--data", type=pathlib.Path, help="as for the quickstart; without it, digits")
    add("--steps", type=int, default=300)
    options = parser.parse_args()
    if not 0 <= options.index < len(options.workers):
        parser.error(f"--index must be from 0 to {len(options.workers) - 1}")
    if options.steps < 1:
        parser.error(f"--steps must be at least 1, not {options.steps}")

    task = {"type": "worker", "index": options.index}
    cluster = {"cluster": {"worker": options.workers}, "task": task}
    os.environ["TF_CONFIG"] = json.dumps(cluster)
    # This must come before any other op, and waits for all the workers.
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    try:
        train, test = quickstart_data.load(options.data, None, size=32, seed=0)
    except (OSError, ValueError) as error:
        parser.error(str(error))

    def own_share(context: tf.distribute.InputContext) -> tf.data.Dataset:
        index, count = context.input_pipeline_id, context.num_input_pipelines
        examples = tuple(train.take(slice(index, None, count)))
        # With one seed for all, the workers would draw alike.
        augment = kh.augment.RandomAffine(10, translation=0.05, seed=index)
        stream = augment.stream(examples, batch_size=BATCH_PER_REPLICA, shuffle=True)
        return stream.repeat()

    with strategy.scope():
        model = network(train.images.shape[1:], 1 + int(train.labels.max()))

    @tf.function
    def step(batches: tf.distribute.DistributedIterator) -> None:
        strategy.run(model.train_step, (next(batches),))

    batches = iter(strategy.distribute_datasets_from_function(own_share))
    for _ in range(options.steps):
        step(batches)

    chances = model(test.images).numpy()
    accuracy = (chances.argmax(1) == test.labels).mean()
    total = sum(float(abs(weight).sum()) for weight in model.get_weights())
    print(f"Held-out accuracy {accuracy:.1%}, sum of absolute weights {total:.4f}")


if __name__ == "__main__":
    main()
