"""The options that the experiments share."""

import argparse
import math
import pathlib
from collections.abc import Callable, Sequence
from typing import Any

from data_sets import Data, Source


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


_OPTIONS: dict[str, dict[str, Any]] = {
    "seeds": {"type": count, "help": "how many runs each method gets"},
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


def parse(
    description: str | None,
    arguments: Sequence[str] | None,
    source: Source,
    methods: Sequence[str],
    check: Callable[[argparse.Namespace, Data], None] = lambda *_: None,
    any_method: bool = False,
    **defaults: Any,
) -> tuple[argparse.Namespace, Data]:
    """Reads the command line and the data.

    Args:
        methods: The default of `--methods`. The first is the baseline, and always runs.
        check: Raises a `ValueError` for options that would fail later.
        any_method: Whether `--methods` takes others than the defaults.
        **defaults: The experiment's other options.
    """
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add, default = parser.add_argument, " (default: %(default)s)"
    add("--data", type=pathlib.Path, help=source.help)
    where = "takes the runs, results.md and plot.png; give it again to resume"
    add("--directory", type=pathlib.Path, required=True, help=where)
    add(
        "--methods",
        nargs="+",
        default=list(methods),
        choices=None if any_method else list(methods),
        metavar="NAME",
        help=f"to compare; {methods[0]} always runs{default}",
    )
    for option, value in defaults.items():
        spec = {**_OPTIONS[option], "help": _OPTIONS[option]["help"] + default}
        add("--" + option.replace("_", "-"), default=value, **spec)
    options = parser.parse_args(arguments)
    options.methods = list(dict.fromkeys([methods[0], *options.methods]))
    try:
        data = source.load(options.data, options.examples, options.held_out)
        check(options, data)
        options.directory.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    return options, data
