"""Histograms of activations and gradients in a new tanh net: naive against Xavier.

    python examples/experiments/init_histograms.py --directory runs/init_histograms

Nothing is trained: one batch of Fashion-MNIST goes forwards and backwards.
docs/evidence.md has the results.
"""

import command_line
import keras
import numpy as np
import report
import tensorflow as tf
from data_sets import FASHION_MNIST, Split
from keras import layers, ops

import keras_hidden as kh

INITIALIZERS = {
    # U(-1 / sqrt(fan_in), 1 / sqrt(fan_in))
    "Naive": lambda: keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform"),
    "Xavier": kh.initializers.Xavier,
}
BINS = {"activation": np.linspace(-1, 1, 102), "gradient": np.linspace(-0.1, 0.1, 102)}


def signals(
    method: str, batch: Split, classes: int, depth: int, width: int
) -> dict[str, list[np.ndarray]]:
    """Each layer's outputs, and each example's gradient at its pre-activations."""
    x = batch.x.reshape(len(batch.x), -1).astype("float32")
    x = (x - x.mean()) / x.std()
    stack = [
        layers.Dense(units, kernel_initializer=INITIALIZERS[method]())
        for units in [width] * depth + [classes]
    ]

    def forwards(nudges: list) -> list:
        outputs = [ops.convert_to_tensor(x)]
        for layer, nudge in zip(stack[:-1], nudges, strict=True):
            outputs.append(ops.tanh(layer(outputs[-1]) + nudge))
        return outputs[1:]

    def loss(nudges: list) -> object:
        logits = stack[-1](forwards(nudges)[-1])
        return ops.sum(ops.sparse_categorical_crossentropy(batch.y, logits, True))

    zeros = [ops.zeros((len(x), width)) for _ in range(depth)]
    stack[-1].build((None, width))
    with tf.GradientTape() as tape:
        tape.watch(zeros)
        total = loss(zeros)
    found = {"activation": forwards(zeros), "gradient": tape.gradient(total, zeros)}
    return {kind: [*map(np.asarray, tensors)] for kind, tensors in found.items()}


def main(arguments: list[str] | None = None) -> None:
    options, data = command_line.parse(
        *(__doc__, arguments, FASHION_MNIST, list(INITIALIZERS)),
        seeds=5,
        examples=300,
        held_out=1,
        depth=5,
        width=1000,
    )

    def measure(method: str, seed: int) -> dict:
        keras.utils.set_random_seed(seed)
        found = signals(method, data.train, data.classes, options.depth, options.width)
        result = {}
        for kind, by_layer in found.items():
            bins = BINS[kind]
            counts = [np.histogram(one, bins)[0] / one.size for one in by_layer]
            result[f"{kind}_density"] = counts / np.diff(bins)
            result[kind] = [float(one.std()) for one in by_layer]
        result["saturated"] = 100 * float(np.mean(np.abs(found["activation"]) > 0.99))
        return result

    outcomes = {}
    for method in options.methods:
        runs = [measure(method, seed) for seed in range(options.seeds)]
        outcomes[method] = {key: np.array([r[key] for r in runs]) for key in runs[0]}
    figure, axes = report.panels(len(outcomes), 2)
    rows = []
    for row, (kind, bins) in enumerate(BINS.items()):
        for column, (method, outcome) in enumerate(outcomes.items()):
            ax = axes[row * len(outcomes) + column]
            for layer, density in enumerate(outcome[f"{kind}_density"].mean(0), 1):
                ax.plot((bins[1:] + bins[:-1]) / 2, density, label=f"Layer {layer}")
            ax.set(title=method, xlabel=kind.capitalize(), ylabel="Density")
            ax.locator_params("x", nbins=5)
            deviations = outcome[kind]
            first, last = deviations[:, 0], deviations[:, -1]
            cells = [report.spread(one, ".4f") for one in (first, last)]
            rows.append([method, kind, *cells, report.spread(last / first, ".2f")])
    axes[0].legend(fontsize="small", edgecolor="none")
    header = [
        "Method",
        "Standard deviation of the",
        "First layer",
        "Last layer",
        "Last / first",
    ]
    saturated = [[m, report.spread(o["saturated"], ".2f")] for m, o in outcomes.items()]
    report.publish(
        options.directory,
        figure,
        report.table(header, rows, 2),
        report.table(["Method", "Activations beyond ±0.99, %"], saturated),
    )


if __name__ == "__main__":
    main()
