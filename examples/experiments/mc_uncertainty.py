"""How unsure MC-DropConnect and MC-Dropout are where they are wrong, on CIFAR-10.

    python examples/experiments/mc_uncertainty.py --directory runs/mc_uncertainty

Uncertainty is the mutual information between prediction and masks. The net without
dropout has none, so its entropy ranks its errors. docs/evidence.md has the results.
"""

import argparse
import functools

import command_line
import dropout_net
import keras
import numpy as np
import protocol
import report
from data_sets import CIFAR_10, Data, Split
from scipy import special, stats

import keras_hidden as kh

METHODS = ("None", "MC-Dropout", "MC-DropConnect")
BINS = np.linspace(0, 1.2, 31)


def network(data: Data, width: int, method: str, rate: float = 0) -> keras.Model:
    model = dropout_net.network(data, width, rate, method == "MC-DropConnect")
    model.has_masks = rate > 0
    return model


def separation(uncertainty: np.ndarray, wrong: np.ndarray) -> float:
    """The chance that an error is less sure than a right answer."""
    if wrong.all() or not wrong.any():
        return np.nan
    wins = stats.mannwhitneyu(uncertainty[wrong], uncertainty[~wrong]).statistic
    return wins / wrong.sum() / (~wrong).sum()


def scores(test: Split, samples: int, model: keras.Model) -> dict:
    x, y = test
    logits, information = protocol.logits(model, x), np.zeros(len(y))
    if not np.isfinite(logits).all():
        # A net that has diverged counts as one that knows nothing.
        chances = np.full(logits.shape, 1 / logits.shape[1])
    elif model.has_masks:
        found = kh.uncertainty.mc_predict(
            model, x, samples=samples, batch_size=250, seed=0, verbose=0
        )
        chances, information = found.mean, found.mutual_information
    else:
        chances = special.softmax(logits, 1)
    wrong, entropy = chances.argmax(1) != y, special.entr(chances).sum(1)
    result = {
        "sampled_accuracy": np.mean(~wrong),
        "by_information": separation(information, wrong),
        "by_entropy": separation(entropy, wrong),
        "calibration": kh.uncertainty.calibration_error(y, chances),
    }
    for name, rows in {"wrong": wrong, "right": ~wrong}.items():
        values = information[rows]
        counts = np.histogram(values.clip(BINS[0], BINS[-1] - 1e-6), BINS)[0]
        result[name] = float(values.mean()) if rows.any() else np.nan
        result[f"{name}_shares"] = 100 * counts / max(1, len(values))
    return result


def check(options: argparse.Namespace, data: Data) -> None:
    if options.samples < 2:
        raise ValueError("--samples must be at least 2.")


def main(arguments: list[str] | None = None) -> None:
    options, data = command_line.parse(
        *(__doc__, arguments, CIFAR_10, METHODS, check),
        seeds=8,
        examples=2000,
        held_out=2000,
        epochs=60,
        width=16,
        samples=30,
        learning_rates=[0.0005, 0.001, 0.002, 0.004],
        rates=[0.5],
    )
    results = protocol.run(
        *(options, data, functools.partial(network, data, options.width)),
        batch_size=50,
        measure=functools.partial(scores, data.test, options.samples),
        curves=False,
    )
    figure, axes = report.panels(2)
    for ax, name in zip(axes, ("right", "wrong"), strict=True):
        for method in options.methods[1:]:
            runs = results.comparison[method].runs
            if shares := [r.measures[f"{name}_shares"] for r in runs if r.measures]:
                report.band(ax, (BINS[1:] + BINS[:-1]) / 2, shares, method)
        title = f"{name.capitalize()} predictions"
        ax.set(title=title, xlabel="Mutual information, nats", ylabel="Share, %")
    accuracies = {
        "train": "Training",
        "sampled_accuracy": "Test",
        "calibration": "Calibration error",
    }
    columns = {
        "wrong": "Uncertainty when wrong",
        "right": "Uncertainty when right",
        "by_information": "AUROC by information",
        "by_entropy": "AUROC by entropy",
    }
    report.publish(
        options.directory,
        figure,
        report.summary(results, accuracies),
        report.summary(results, columns, wrong=".3f", right=".3f"),
        *(
            report.differences(
                results.comparison.by(name, "min" if name == "right" else "max"),
                {"MC-Dropout": ["MC-DropConnect"]},
            )
            for name in [*columns, "sampled_accuracy"]
        ),
        report.tuning(results),
    )


if __name__ == "__main__":
    main()
