"""Callbacks that set a model's weights before the first step of `fit`."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any

from keras_hidden._core import checks
from keras_hidden._core.data import sampling
from keras_hidden._core.data.source import Source
from keras_hidden._core.model import probe, walk
from keras_hidden.callbacks._copying import Copyable, same_layers
from keras_hidden.callbacks._kept_data import KeptData
from keras_hidden.prefit import Report, batch_statistics, check_options, lsuv


class Prefit(Copyable):
    """Runs a `kh.prefit` function before the first training step, and says so.

    It skips, and says why, if this instance has run, if the optimizer has taken
    steps, or if the run resumes (from a backup, or with `initial_epoch`).

    A trained model that was compiled anew looks fresh, and **its weights would be
    replaced**. To fine-tune, freeze the pretrained layers or pass `layers`.

    Args:
        function: Any function of `kh.prefit`, or your own `function(model, data)` or
            `function(model)`.
        data: Training data, in any form that `fit` takes. For a function that takes
            none, it serves to build a model that has no weights yet.
        verbose: 0 keeps it silent.
        **options: The function's keyword arguments.

    Attributes:
        report: What the function returned, once it has run.

    Example:
        >>> x = np.random.default_rng(0).normal(size=(64, 4))
        >>> model = keras.Sequential([keras.layers.Dense(8), keras.layers.Dense(1)])
        >>> model.compile("sgd", "mse")
        >>> start = kh.callbacks.Prefit(kh.prefit.data_dependent, x, method="pca")
        >>> _ = model.fit(x, x[:, 0], callbacks=[start], verbose=0)
        data_dependent: initialized 2 layers.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        data: Any = None,
        *,
        verbose: int = 1,
        **options: Any,
    ) -> None:
        super().__init__()
        if not callable(function):
            rule = "a function, such as `kh.prefit.lsuv`"
            raise checks.invalid("function", rule, function)
        self.verbose = checks.verbose(verbose)
        self.report: Any = None
        plain = getattr(function, "func", function)
        self._label = getattr(plain, "__name__", type(self).__name__)
        self._function, self._options = function, options
        is_ours = str(getattr(plain, "__module__", "")).startswith("keras_hidden.")
        samples = (getattr(function, "keywords", {}) | options).get("samples")
        reads_all = not is_ours or (plain is batch_statistics and samples is None)
        self._kept = KeptData(data, not reads_all, checks.plain(samples))
        self._passes_data = self._check_arguments()
        if is_ours:
            check_options(**options)
        self._has_run = False
        self._model_id: int | None = None
        self._at_start = False

    @property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self._function)

    @property
    def _data(self) -> Any:
        return self._kept.data

    def _in_copies(self) -> dict[str, Any]:
        options = dict(self._options)
        if "layers" in options:
            options["layers"] = same_layers(options["layers"])
        # Once it has run, it needs the data no more.
        kept = KeptData(None, False, None) if self._has_run else self._kept
        return {"_options": options, "_kept": kept}

    def _check_arguments(self) -> bool:
        """Whether the function is given the data."""

        def mismatch(*arguments: Any) -> TypeError | None:
            try:
                self._signature.bind(*arguments, **self._options)
            except TypeError as error:
                return error
            return None

        with_data, without = mismatch("model", "data"), mismatch("model")
        if with_data and without:
            error = without if "too many" in str(with_data) else with_data
            raise TypeError(f"`{self._label}` cannot be called so: {error}.")
        if without and self._data is None:
            rule = f"training data, which `{self._label}` measures on"
            raise checks.invalid("data", rule, None)
        return self._data is not None and not with_data

    def _run(self) -> Any:
        options = dict(self._options)
        if "verbose" in self._signature.parameters:
            shows_progress = self.verbose and self.params.get("verbose") in (1, "auto")
            options["verbose"] = int(bool(shows_progress))
        if self._passes_data:
            return self._function(self.model, self._data, **options)
        if self._data is not None and not self.model.built:
            inputs = sampling.first_inputs(Source(self._data, self.model), 2)
            probe.build(self.model, inputs)
        return self._function(self.model, **options)

    def on_train_begin(self, logs: Any = None) -> None:
        self._at_start = True

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        # Not in `on_train_begin`: `BackupAndRestore` may come later in the list.
        if not self._at_start:
            return
        self._at_start = False
        if reason := self._reason_to_skip(epoch):
            self._say(f"skipped, because {reason}.")
            is_new = id(self.model) != self._model_id and not (epoch or self._steps())
            if is_new:
                warnings.warn(
                    f"{self._label} has initialized another model, and leaves this one "
                    "as it is. Make a new callback for each.",
                    stacklevel=2,
                )
            return
        self.report = self._run()
        self._has_run, self._model_id = True, id(self.model)
        if not isinstance(self.report, Report):
            self._say("done.")
            return
        skipped = sum(row.skipped is not None for row in self.report)
        done = f"initialized {_counted(len(self.report) - skipped, 'layer')}"
        self._say(f"{done}, and skipped {skipped}." if skipped else f"{done}.")

    def _reason_to_skip(self, epoch: int) -> str | None:
        if self._has_run:
            return "this callback has run before"
        if epoch > 0:
            return f"the run resumes after epoch {epoch}"
        if steps := self._steps():
            return f"the optimizer has taken {_counted(steps, 'step')}"
        return None

    def _steps(self) -> int:
        optimizer = getattr(self.model, "optimizer", None)
        return 0 if optimizer is None else int(optimizer.iterations.numpy())

    def _say(self, message: str) -> None:
        if self.verbose:
            print(f"{self._label}: {message}")


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


class LSUV(Prefit):
    """Runs `kh.prefit.lsuv` before the first training step, and says so.

    Short for `Prefit(kh.prefit.lsuv, data)`: it skips a run that has begun before,
    but **replaces the weights** of a trained model that was compiled anew. To
    fine-tune, freeze the pretrained layers or pass `layers`.

    Args:
        data: Training inputs, in any form that `fit` takes.
        verbose: 0 keeps it silent.
        layers, samples, tolerance, max_iterations, seed: As for `kh.prefit.lsuv`.

    Attributes:
        report: The per-layer report, once it has run.

    Example:
        >>> x = np.random.default_rng(0).normal(size=(64, 4))
        >>> model = keras.Sequential([keras.layers.Dense(8), keras.layers.Dense(1)])
        >>> model.compile("sgd", "mse")
        >>> _ = model.fit(x, x[:, 0], callbacks=[kh.callbacks.LSUV(x)], verbose=0)
        LSUV: initialized 2 layers.
    """

    def __init__(
        self,
        data: Any,
        *,
        layers: walk.Selection = None,
        samples: int | None = None,
        tolerance: float = 0.02,
        max_iterations: int = 20,
        seed: int | None = None,
        verbose: int = 1,
    ) -> None:
        super().__init__(
            lsuv,
            data,
            layers=layers,
            samples=samples,
            tolerance=tolerance,
            max_iterations=max_iterations,
            seed=seed,
            verbose=verbose,
        )
        self._label = "LSUV"
