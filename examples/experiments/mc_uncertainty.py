"""How unsure MC-DropConnect and MC-Dropout are where they are wrong, on CIFAR-10.

    python examples/experiments/mc_uncertainty.py --directory runs/mc_uncertainty

Uncertainty is the mutual information between prediction and masks. The net without
dropout has none, so its entropy ranks its errors. docs/evidence.md has the results.
"""

import argparse
import functools

import numpy as np
from harness import report
from harness.data import CIFAR_10, Data
from harness.dropout_net import network
from harness.learner import Learner
from harness.study import Record, Setting, Study
from scipy import special, stats

import keras_hidden as kh

METHODS = ("None", "MC-Dropout", "MC-DropConnect")
BINS = np.linspace(0, 1.2, 31)


def separation(uncertainty: np.ndarray, wrong: np.ndarray) -> float:
    """The chance in percent that an error is less sure than a right answer."""
    if wrong.all() or not wrong.any():
        return np.nan
    wins = stats.mannwhitneyu(uncertainty[wrong], uncertainty[~wrong]).statistic
    return 100 * float(wins / wrong.sum() / (~wrong).sum())


def scores(chances: np.ndarray, information: np.ndarray, y: np.ndarray) -> Record:
    wrong, entropy = chances.argmax(1) != y, special.entr(chances).sum(1)
    result = {
        "test": 100 * float(np.mean(~wrong)),
        "by_information": separation(information, wrong),
        "by_entropy": separation(entropy, wrong),
        "calibration": 100 * kh.uncertainty.calibration_error(y, chances),
    }
    for name, rows in {"wrong": wrong, "right": ~wrong}.items():
        values = information[rows]
        counts = np.histogram(values.clip(BINS[0], BINS[-1] - 1e-6), BINS)[0]
        result[name] = float(values.mean()) if rows.any() else np.nan
        result[f"{name}_shares"] = (100 * counts / max(1, len(values))).tolist()
    return result


def check(options: argparse.Namespace, data: Data) -> None:
    if options.samples < 2:
        raise ValueError("--samples must be at least 2.")


def main(arguments: list[str] | None = None) -> None:
    study = Study(
        *("mc_uncertainty", __doc__, arguments, CIFAR_10, METHODS, check),
        seeds=8,
        examples=2000,
        held_out=2000,
        epochs=60,
        width=16,
        samples=30,
        learning_rates=[0.0005, 0.001, 0.002, 0.004],
        rates=[0.5],
    )
    options, data = study.options, study.data
    build = functools.partial(network, data, options.width)

    @functools.cache
    def learner(connections: bool) -> Learner:
        return Learner(lambda: build(0.5, connections), data, options.epochs, 50)

    def train(method: str, setting: Setting, seed: int) -> Record:
        connections = method == "MC-DropConnect"
        one = learner(connections)
        one.build = lambda: build(setting.get("rate", 0), connections)
        result, (x, y) = one.run(setting["learning_rate"], seed), data.test
        logits = one.logits(x)
        # A net that has diverged counts as one that knows nothing.
        diverged = not np.isfinite(logits).all()
        if method == "None" or diverged:
            chances = special.softmax(np.zeros_like(logits) if diverged else logits, 1)
            return result | scores(chances, np.zeros(len(y)), y)
        found = kh.uncertainty.mc_predict(
            one.model, x, samples=options.samples, batch_size=250, seed=seed, verbose=0
        )
        return result | scores(found.mean, found.mutual_information, y)

    grids = {method: study.grid(drops=method != "None") for method in options.methods}
    outcomes = study.compare(grids, train)
    figure, axes = report.panels(2)
    centres = (BINS[1:] + BINS[:-1]) / 2
    for ax, name in zip(axes, ("right", "wrong"), strict=True):
        for method in filter(outcomes.__contains__, METHODS[1:]):
            shares = outcomes[method][f"{name}_shares"]
            mean, band = shares.mean(0), report.deviation(shares)
            ax.plot(centres, mean, label=method)
            ax.fill_between(centres, mean - band, mean + band, alpha=0.15, linewidth=0)
            ax.legend(fontsize="small", edgecolor="none")
        title = f"{name.capitalize()} predictions"
        ax.set(title=title, xlabel="Mutual information, nats", ylabel="Share, %")
    columns = {
        "wrong": "Uncertainty when wrong",
        "right": "Uncertainty when right",
        "by_information": "AUROC by information, %",
        "by_entropy": "AUROC by entropy, %",
    }
    pair, forms = [("MC-DropConnect", "MC-Dropout")], {"wrong": ".3f", "right": ".3f"}
    accuracies = {**report.ACCURACIES, "calibration": "Calibration error, %"}
    report.publish(
        options.directory,
        figure,
        report.summary(outcomes, accuracies),
        report.summary(outcomes, columns, **forms),
        *(
            report.differences(outcomes, pair, name, title, forms.get(name, ".1f"))
            for name, title in {**columns, "test": "Test, points"}.items()
        ),
        report.tuning(outcomes),
    )


if __name__ == "__main__":
    main()
