"""Runs `kh.improve` on a task, and tests its recipe on data that it never saw.

    python examples/experiments/improvement.py digits --directory runs/improvement

Every task gets the same settings. The recipe and the plain model then train with five
new seeds, and are scored on the test set. `--random` adds a random search over the
same candidates, with as many trials. docs/evidence.md has the results.

The digits come with scikit-learn. For the other tasks, see `--help`.
"""

import argparse
import pathlib
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
from data_sets import CIFAR_10, FASHION_MNIST, TREC, Split
from keras import layers
from sklearn.datasets import load_digits
from sklearn.metrics import average_precision_score
from sklearn.model_selection import train_test_split

import keras_hidden as kh

# The random search must have the candidates of `improve`, which are not public.
from keras_hidden.advice._improving import _choosing, _improve, _mends


class Task(NamedTuple):
    """Without `validation`, `improve` holds a fifth of `train` out."""

    build_model: Callable[[], keras.Model]
    train: Split
    validation: Split | None
    test: Split
    fitting: dict[str, int]


def classifier(stages: list[Any], optimizer: Any = "adam") -> keras.Model:
    model = keras.Sequential([*stages, layers.Dense(10, "softmax")])
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def pooling_net(shape: tuple[int, ...]) -> keras.Model:
    stages = [keras.Input(shape), layers.Rescaling(1 / 127.5, offset=-1)]
    for filters in (16, 32):
        stages += [layers.Conv2D(filters, 3, padding="same", activation="relu")]
        stages += [layers.MaxPooling2D()]
    return classifier([*stages, layers.Flatten(), layers.Dense(64, "relu")])


def digits(path: pathlib.Path | None) -> Task:
    images, y = load_digits(return_X_y=True)
    images = keras.ops.image.resize(images.reshape(-1, 8, 8, 1) * (255 / 16), (16, 16))
    every = Split(np.asarray(images).round().astype("uint8"), y)
    rows = np.arange(len(y))
    train, rest = train_test_split(rows, train_size=100, stratify=y, random_state=0)
    parts = map(every.take, (train, rest[:700], rest[700:]))
    return Task(lambda: pooling_net((16, 16, 1)), *parts, {"epochs": 250})


def cifar_1000(path: pathlib.Path | None) -> Task:
    def build_model() -> keras.Model:
        stages = [keras.Input((32, 32, 3)), layers.Rescaling(1 / 64, -2)]
        stages += [
            layers.Conv2D(n, 3, 2, "same", activation="relu") for n in (16, 32, 64)
        ]
        rate = keras.optimizers.schedules.CosineDecay(3e-3, 1200)
        return classifier([*stages, layers.Flatten()], keras.optimizers.Adam(rate))

    data = CIFAR_10.load(path, 1000, 1000)
    return Task(build_model, *data, {"epochs": 60, "batch_size": 50})


def deep(path: pathlib.Path | None) -> Task:
    def build_model() -> keras.Model:
        stages = [keras.Input((28, 28, 1)), layers.Rescaling(1 / 255), layers.Flatten()]
        stages += [layers.Dense(64, "relu") for _ in range(30)]
        return classifier(stages, keras.optimizers.SGD(0.01, momentum=0.9))

    data = FASHION_MNIST.load(path, 10_000, 2000)
    return Task(build_model, *data, {"epochs": 5, "batch_size": 100})


def cifar_10000(path: pathlib.Path | None) -> Task:
    first, last, test = CIFAR_10.load(path, 9000, 1000)
    train = Split(*map(np.concatenate, zip(first, last, strict=True)))
    fitting = {"epochs": 10, "steps_per_epoch": 100}
    return Task(lambda: pooling_net((32, 32, 3)), train, None, test, fitting)


def trec(path: pathlib.Path | None) -> Task:
    data = TREC.load(path, 500, 1000)
    shape, words = data.shape, max(2, 1 + int(data.train.x.max()))

    def build_model() -> keras.Model:
        stages = [keras.Input(shape, dtype="int32"), layers.Embedding(words, 32)]
        stages += [layers.Conv1D(64, 3, activation="relu"), layers.GlobalMaxPooling1D()]
        return classifier(stages)

    return Task(build_model, *data, {"epochs": 30})


def mammography(path: pathlib.Path | None) -> Task:
    def build_model() -> keras.Model:
        stages = [keras.Input((6,)), *(layers.Dense(64, "relu") for _ in range(2))]
        model = keras.Sequential([*stages, layers.Dense(1, "sigmoid")])
        area = keras.metrics.AUC(1000, "PR", name="average_precision")
        model.compile("adam", "binary_crossentropy", metrics=[area])
        return model

    if path is None:
        raise ValueError("--data must be the CSV file of the mammography table.")
    cells = np.loadtxt(path, str, delimiter=",", skiprows=1, quotechar='"')
    table = np.char.strip(cells, "'").astype("float32")
    every = Split(table[:, :-1], (table[:, -1] == 1).astype("int32"))
    rows = np.arange(len(table))
    parts = train_test_split(rows, test_size=0.3, stratify=every.y, random_state=0)
    train, test = map(every.take, parts)
    return Task(build_model, train, None, test, {"epochs": 30, "batch_size": 128})


TASKS = {
    task.__name__: task
    for task in (digits, cifar_1000, deep, cifar_10000, trec, mammography)
}


class RandomChooser(_choosing.Chooser):
    """Each trial has one to five of the candidates and fixes, at random strengths."""

    def mend(self) -> None:
        self.fixes = self.diagnosed_steps()

    def search(self) -> None:
        random = np.random.default_rng(self._experiment.key)
        pool = [*(lambda _, fix=fix: fix for fix in self.fixes)]
        pool += [candidate.step for candidate in self.candidates]
        for _ in range(10 * self.trials_left):
            chosen = np.sort(random.permutation(len(pool))[: random.integers(1, 6)])
            self.attempt([tuple(pool[i](random.random()) for i in chosen)])


def random_search(task: Task, trials: int, **settings: Any) -> kh.advice.Improvement:
    unset = dict.fromkeys(("batch_size", "steps_per_epoch", "metric"))
    unset |= {"mode": "auto", "ray": False, "verbose": 1}
    options = kh.search.comparing.Options(**unset | settings)
    given = _mends.Task(task.build_model, task.train, task.validation)
    repaired = given.with_repairs(options.batch_size)
    return _improve.choose_and_confirm(repaired, options, trials, RandomChooser)


def guided_search(task: Task, trials: int, **settings: Any) -> kh.advice.Improvement:
    settings |= {"validation_data": task.validation, "trials": trials}
    return kh.improve(task.build_model, task.train, **settings)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("task", choices=TASKS)
    sources = (
        f"For CIFAR-10, {CIFAR_10.help}. For deep, {FASHION_MNIST.help}. For trec, "
        f"{TREC.help}. For mammography, data set 310 of https://www.openml.org as CSV."
    )
    add("--data", type=pathlib.Path, help=sources)
    add("--directory", type=pathlib.Path, required=True, help="give it again to resume")
    add("--random", action="store_true", help="also run a random search")
    add("--trials", type=int, default=30)
    add("--seed", type=int, default=0, help="that of the searches")
    add("--seeds", type=int, default=5, help="how many to test with")
    add("--epochs", type=int, help="in place of the task's")
    options = parser.parse_args(arguments)
    try:
        task = TASKS[options.task](options.data)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    fitting = task.fitting | ({"epochs": options.epochs} if options.epochs else {})
    folder = options.directory / options.task

    searches, recipes = {"improve": guided_search, "random": random_search}, {}
    for name in list(searches)[: 1 + options.random]:
        started, directory = time.perf_counter(), folder / f"{name}-{options.seed}"
        found = searches[name](
            task, options.trials, seed=options.seed, directory=directory, **fitting
        )
        print(*(f"{score}: {title}" for title, score in found.trials.items()), sep="\n")
        print(f"\n{name}, in {time.perf_counter() - started:.0f} s. {found}")
        recipes[name] = found.technique

    def exact_precision(model: keras.Model) -> dict[str, float]:
        """Keras's metric sorts the scores into bins."""
        return {"exact": average_precision_score(task.test.y, model(task.test.x))}

    is_ranking = options.task == "mammography"
    result = kh.compare(
        task.build_model,
        task.train,
        recipes,
        validation_data=task.test,
        seeds=options.seeds,
        measure=exact_precision if is_ranking else None,
        seed=1000,
        directory=folder / "test",
        **fitting,
    )
    print("On the test set:", result, sep="\n\n")
    if is_ranking:
        print(result.by("exact", "max"))
    if options.random:
        print(result.against("random", ["improve"]))


if __name__ == "__main__":
    main()
