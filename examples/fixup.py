"""Trains a very deep residual network with no normalization: Fixup against He.

Both runs use the same network, scalars, optimizer and batches. Only the first values
of the kernels differ. The data are the 8x8 digits that come with scikit-learn.
docs/evidence.md has the results.
"""

import argparse
import time

import keras
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import keras_hidden as kh


def network(blocks, width):
    he, zero = kh.initializers.He(), kh.initializers.Fixup(zero=True)
    return keras.Sequential(
        [
            keras.Input((64,)),
            keras.layers.Dense(width, use_bias=False, kernel_initializer=he),
            kh.layers.ScalarBias(learning_rate_multiplier=0.1),
            keras.layers.ReLU(),
            *(kh.layers.FixupBlock(width, num_branches=blocks) for _ in range(blocks)),
            kh.layers.ScalarBias(learning_rate_multiplier=0.1),
            keras.layers.Dense(10, kernel_initializer=zero),
        ]
    )


def digits(seed):
    x, y = load_digits(return_X_y=True)
    # Whole batches only: a short one would have the deep graph traced twice.
    x, x_test, y, y_test = train_test_split(
        x.astype("float32"), y, train_size=22 * 64, stratify=y, random_state=seed
    )
    mean, std = x.mean(0), x.std()
    return ((x - mean) / std, y), ((x_test - mean) / std, y_test)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--blocks", type=int, default=500)
    parser.add_argument("--width", type=int, default=16)
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--learning-rate", type=float, default=0.02)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    keras.utils.set_random_seed(options.seed)
    train, test = digits(options.seed)
    model = network(options.blocks, options.width)
    optimizer = keras.optimizers.SGD(options.learning_rate, momentum=0.9)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    # At this depth XLA would compile for longer than the training takes.
    model.compile(optimizer, loss, jit_compile=False)
    optimizer.build(model.trainable_variables)
    fresh_optimizer = [variable.numpy() for variable in optimizer.variables]

    he, fixup = kh.initializers.He(), model.get_weights()
    starts = {"fixup": fixup, "he": [he(w.shape) if w.ndim > 1 else w for w in fixup]}
    rows = ["start  first loss  last loss  test accuracy"]
    for name, weights in starts.items():
        began = time.perf_counter()
        model.set_weights(weights)
        optimizer.set_weights(fresh_optimizer)
        first = float(loss(train[1], model(train[0])))
        history = model.fit(
            *train,
            batch_size=64,
            epochs=options.epochs,
            shuffle=False,
            callbacks=[keras.callbacks.TerminateOnNaN()],
            verbose=2,
        )
        last = history.history["loss"][-1]
        accuracy = np.mean(np.argmax(model(test[0]), axis=1) == test[1])
        print(f"{name} took {time.perf_counter() - began:.0f} s")
        rows.append(f"{name:5}  {first:10.4g}  {last:9.4g}  {accuracy:13.3f}")
    print(*rows, sep="\n")


if __name__ == "__main__":
    main()
