"""The command line and the protocol: tune on validation data, then repeat by seed."""

import argparse
import dataclasses
import functools
import hashlib
import json
import math
import pathlib
import re
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np

from harness.data import Data, Source
from keras_hidden._core.store import Store

Record = dict[str, Any]

Setting = dict[str, float]
Train = Callable[[str, Setting, int], Record]

# These say which runs to make, and change none, so a directory may outlive them.
_SELECTING = {"directory", "seeds", "methods", "learning_rates", "rates", "batch_sizes"}


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"must be above 0, not {text}")
    return float(text)


def share(text: str) -> float:
    if not 0 < float(text) < 1:
        raise argparse.ArgumentTypeError(f"must lie between 0 and 1, not {text}")
    return float(text)


_OPTIONS: dict[str, Record] = {
    "seeds": {"type": count, "help": "how many, counted from 0"},
    "examples": {"type": count, "help": "how many to train on"},
    "held_out": {"type": count, "help": "how many others to choose settings on"},
    "epochs": {"type": count, "help": "passes over the examples in each run"},
    "learning_rates": {"type": positive, "nargs": "+", "help": "those to try"},
    "rates": {"type": share, "nargs": "+", "help": "the drop rates to try"},
    "batch_sizes": {"type": count, "nargs": "+", "help": "those to compare"},
    "width": {"type": count, "help": "units or first filters"},
    "depth": {"type": count, "help": "layers or blocks"},
    "samples": {"type": count, "help": "passes of Monte Carlo prediction"},
}


@dataclasses.dataclass
class Outcome:
    """A method's chosen setting, its run for each seed, and all that it tried."""

    setting: Setting
    runs: list[Record]
    tried: list[tuple[Setting, Record]]

    def __getitem__(self, measure: str) -> np.ndarray:
        return np.array([run[measure] for run in self.runs], float)


class Study:
    """One experiment's options, data and directory.

    Args:
        name: Keeps the experiments out of each other's directories.
        description: The text of `--help`.
        arguments: The command line, or None for the process's.
        source: The data set.
        methods: The default of `--methods`.
        check: Takes the options and the data, and raises a `ValueError` for those
            that would fail later, before anything is trained or written.
        any_method: Whether `--methods` takes others than the defaults.
        **defaults: The experiment's other options.
    """

    def __init__(
        self,
        name: str,
        description: str | None,
        arguments: Sequence[str] | None,
        source: Source,
        methods: Sequence[str],
        check: Callable[[argparse.Namespace, Data], None] = lambda *_: None,
        any_method: bool = False,
        **defaults: Any,
    ) -> None:
        parser = argparse.ArgumentParser(
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        add, default = parser.add_argument, " (default: %(default)s)"
        add("--data", type=pathlib.Path, help=source.help)
        where = "takes the runs, results.md and plot.png; give it again to resume"
        add("--directory", type=pathlib.Path, required=True, help=where)
        choices = None if any_method else list(methods)
        which = {"choices": choices, "metavar": "NAME", "help": "to compare" + default}
        add("--methods", nargs="+", default=list(methods), **which)
        for option, value in defaults.items():
            spec = {**_OPTIONS[option], "help": _OPTIONS[option]["help"] + default}
            add("--" + option.replace("_", "-"), default=value, **spec)
        self.options = options = parser.parse_args(arguments)
        try:
            self.data = source.load(options.data, options.examples, options.held_out)
            check(options, self.data)
            fixed = {k: v for k, v in vars(options).items() if k not in _SELECTING}
            fixed.update(experiment=name, data=self.data.digest())
            fixed.update(backend=keras.backend.backend())
            with self._open_store() as store:
                store.claim(fixed, version=1)
        except (OSError, RuntimeError, ValueError) as error:
            parser.error(str(error))

    def _open_store(self) -> Store:
        return Store(self.options.directory, "experiment", r".+\.run\.json")

    def grid(self, drops: bool = False) -> list[Setting]:
        """The settings to try. Every method of an experiment gets equally many.

        Where there are drop rates, a method that has none tries further learning
        rates in their place.
        """
        rates = getattr(self.options, "rates", [None])
        return [
            {"learning_rate": learning_rate, "rate": rate}
            if drops
            else {"learning_rate": float(f"{learning_rate * 0.6**index:.6g}")}
            for learning_rate in self.options.learning_rates
            for index, rate in enumerate(rates)
        ]

    def compare(
        self, grids: Mapping[str, Sequence[Setting]], train: Train
    ) -> dict[str, Outcome]:
        """Runs each method's grid with seed 0, and its best setting with all seeds.

        Best is the highest `"validation"` that `train(method, setting, seed)` returns.
        """
        outcomes = {}
        with self._open_store() as store:
            run = functools.partial(self._run, store, train)
            for method, grid in grids.items():
                tried = [(one, run(method, one, 0)) for one in grid]
                best = max(tried, key=lambda pair: pair[1].get("validation", 0))[0]
                runs = [run(method, best, seed) for seed in range(self.options.seeds)]
                outcomes[method] = Outcome(best, runs, tried)
        return outcomes

    def _run(
        self, store: Store, train: Train, method: str, setting: Setting, seed: int
    ) -> Record:
        def compute() -> Record:
            start = time.perf_counter()
            keras.utils.set_random_seed(seed)
            result = train(method, setting, seed)
            shown = [
                f"{k} {result[k]:.1f}%" for k in ("train", "validation") if k in result
            ]
            shown.append(f"{time.perf_counter() - start:.0f} s")
            print(f"{method} {setting} seed {seed}:", ", ".join(shown), file=sys.stderr)
            return result

        key = {"method": method, **setting, "seed": seed}
        words = re.findall(r"[\w.]+", " ".join(map(str, key.values())))
        digest = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()
        name = f"{'-'.join(words)[:80]}-{digest[:8]}.run.json"
        if store.read(name) is None:
            store.require_writable()
            store.write(name, {**key, "result": compute()})
        return store.read(name, "result")["result"]
