"""SMOTE as a step of imbalanced-learn's pipelines."""

from typing import Any, Self

from keras_hidden._core import checks, lazy, seeds
from keras_hidden.tabular import _labels
from keras_hidden.tabular._plan import Plan, Ratio, check_options
from keras_hidden.tabular._smote import resample
from keras_hidden.tabular._table import Columns

_PARAMETERS = ("ratio", "k", "seed", "categorical")


# It follows scikit-learn's protocol without its base class, so as not to import it.
class SMOTE:
    """`smote` as a sampler, for `imblearn.pipeline.Pipeline` and searches over one.

    Such a pipeline resamples in `fit` only, so cross-validation scores real rows.
    scikit-learn's own `Pipeline` takes no sampler, since its steps cannot change `y`.

    Args:
        ratio, k, categorical: As for `smote`.
        seed: Makes every call give the same rows for the same data. For new rows each
            time, as in a `PyDataset`, leave it out.

    Example:
        >>> x, y = np.arange(20.0).reshape(10, 2), [0] * 7 + [1] * 3
        >>> x, y = kh.tabular.SMOTE(k=2, seed=0).fit_resample(x, y)
        >>> y.tolist()
        [0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1]

    Reference:
        Chawla, Bowyer, Hall and Kegelmeyer, 2002, https://arxiv.org/abs/1106.1813
    """

    def __init__(
        self,
        *,
        ratio: Ratio = 1.0,
        k: int = 5,
        seed: int | None = None,
        categorical: Columns = None,
    ) -> None:
        check_options(ratio, k)
        checks.seed(seed)
        # `sklearn.clone` demands the very objects that were passed.
        self.ratio, self.k, self.seed, self.categorical = ratio, k, seed, categorical

    def fit_resample(self, x: Any, y: Any = None) -> tuple[Any, Any]:
        """Gives `(x, y)`: the original rows in their order, and then the new ones."""
        random = seeds.generator("smote", self.seed)
        x, y = _labels.unpack(x, y)
        plan = Plan(x, y, self.ratio, self.k, self.categorical)
        return resample(plan, y, random, shuffle=False)

    def fit(self, x: Any, y: Any = None) -> Self:
        """Checks the data. A sampler has nothing to learn."""
        Plan(*_labels.unpack(x, y), self.ratio, self.k, self.categorical)
        return self

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The arguments of the constructor, by name."""
        return {name: getattr(self, name) for name in _PARAMETERS}

    def set_params(self, **params: Any) -> Self:
        """Changes arguments of the constructor. If one is refused, none changes."""
        for name in params:
            checks.choice("parameter", name, _PARAMETERS)
        merged = self.get_params() | params
        check_options(merged["ratio"], merged["k"])
        checks.seed(merged["seed"])
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        shown = (f"{name}={value!r}" for name, value in self.get_params().items())
        return f"{type(self).__name__}({', '.join(shown)})"

    def __sklearn_tags__(self) -> Any:
        utils = lazy.require("sklearn.utils", "tabular", "A pipeline")
        takes = utils.InputTags(sparse=True, categorical=True, string=True)
        return utils.Tags(
            estimator_type="sampler",
            target_tags=utils.TargetTags(required=True),
            input_tags=takes,
            requires_fit=False,
        )
