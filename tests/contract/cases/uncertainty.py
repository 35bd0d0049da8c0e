import keras
import numpy as np
from matplotlib.figure import Figure

from keras_hidden import uncertainty
from tests.contract.kinds import FunctionCase
from tests.uncertainty.models import X, classifier, mc, net, values

# Right at 0.9 and 0.7, wrong at 0.8 and 0.6.
LABELS, PROBABILITIES = [1, 0, 0, 0], [0.9, 0.8, 0.3, 0.6]
SUMS = X.sum(1)
RISKS = [0, 1 / 2, 1 / 3, 1 / 2]


def equals(*expected):
    def check(result):
        for actual, value in zip(result, expected, strict=True):
            np.testing.assert_allclose(actual, value, atol=1e-6)

    return check


def scored(name, **options):
    if name.startswith("plot"):
        options = {"ax": Figure().subplots(), **options}
    return getattr(uncertainty, name)(LABELS, PROBABILITIES, **options)


def metric_case(name, read, expected, refused, message):
    return FunctionCase(
        export=f"uncertainty.{name}",
        call=lambda: [read(scored(name))],
        reference=equals(expected),
        refusals=[(lambda: scored(name, **refused), message)],
    )


def line(factor):
    start = keras.initializers.Constant(factor)
    return net(keras.layers.Dense(1, kernel_initializer=start), loss="mse")


def ensemble():
    result = uncertainty.Ensemble([line(1), line(3)]).predict_uncertainty(X, verbose=0)
    return [result.mean[:, 0] / SUMS, result.variance[:, 0] / SUMS**2]


def bag(build_model=lambda: line(1), data=(X, SUMS), members=2, **options):
    return uncertainty.bagging(build_model, data, members, seed=0, verbose=0, **options)


def bagged():
    out = bag().out_of_bag
    return [out.draws.sum(1), out.scores["mean_squared_error"]]


def calibrated(model=None, **options):
    """It is 99% sure, and right three times in four."""
    model = model or net(keras.layers.Activation("sigmoid"), shape=(1,))
    x = np.full((4, 1), np.log(99))
    return uncertainty.calibrate(model, (x, [1, 1, 1, 0]), verbose=0, **options)


CASES = [
    FunctionCase(
        export="uncertainty.calibrate",
        call=lambda: [round(calibrated().temperature, 3)],
        reference=equals(round(np.log(99) / np.log(3), 3)),
        refusals=[
            (lambda: calibrated(outputs="regression"), "uncertainty.conformal"),
            (lambda: calibrated(batch_size=0), "batch_size=0"),
            (lambda: calibrated("model"), "must be a Keras model"),
        ],
    ),
    FunctionCase(
        export="uncertainty.mc_predict",
        call=lambda: [np.unique(values(net(keras.layers.Dropout(0.5)), X * 0 + 1))],
        reference=equals([0, 2]),
        refusals=[
            (lambda: mc(classifier(), samples=1), "samples=1"),
            (lambda: mc(classifier(), seed=-1), "seed=-1"),
            (lambda: mc(classifier(), batch_size=0), "batch_size=0"),
            (lambda: mc(classifier(), outputs="logit"), "Did you mean 'logits'"),
            (lambda: mc(classifier(), layers="none"), "layers='none'"),
            (lambda: mc(X, classifier()), "must be a Keras model"),
        ],
    ),
    FunctionCase(
        export="uncertainty.Ensemble",
        call=ensemble,
        reference=equals(2, 1),
        refusals=[
            (lambda: uncertainty.Ensemble([line(1)]), "two or more"),
            (
                lambda: uncertainty.Ensemble([line(1), line(2)], method="x"),
                "method='x'",
            ),
        ],
    ),
    FunctionCase(
        export="uncertainty.bagging",
        call=bagged,
        reference=equals([10, 10], 0),
        refusals=[
            (lambda: bag(members=1), "members=1"),
            (lambda: bag(members=10**9), "from 2 to 10000"),
            (lambda: bag(directory=3), "directory=3"),
            (lambda: bag(line(1)), "a function that returns"),
            (lambda: bag(classifier), "must return a compiled"),
            (lambda: bag(data=X), r"`\(x, y\)`"),
            (lambda: bag(data=(X, X[:3])), "one length"),
            (lambda: bag(validation_split=0.1), "validation_split=0.1"),
        ],
    ),
    FunctionCase(
        export="uncertainty.conformal",
        call=lambda: [scored("conformal", coverage=0.6).sets([0.5, 0.7])],
        reference=equals([[True, True], [False, True]]),
        refusals=[(lambda: scored("conformal", coverage=90), "coverage=90")],
    ),
    metric_case("calibration_error", float, 1.8 / 4, {"bins": 0}, "bins=0"),
    metric_case(
        "negative_log_likelihood",
        float,
        -np.log([0.9, 0.2, 0.7, 0.4]).mean(),
        {"noise_variance": 1},
        "noise_variance=1",
    ),
    metric_case("risk_coverage", lambda c: c.risk, RISKS, {"by": [1]}, r"by=\[1\]"),
    metric_case(
        "plot_calibration",
        lambda ax: ax.lines[0].get_xydata(),
        [[0.6, 0], [0.7, 1], [0.8, 0], [0.9, 1]],
        {"ax": "left"},
        "ax='left'",
    ),
    metric_case(
        "plot_risk_coverage",
        lambda ax: ax.lines[0].get_ydata(),
        RISKS,
        {"by": "variance"},
        "by='variance'",
    ),
    metric_case(
        "plot_uncertainty",
        lambda ax: np.array([bars.get_data().values[[0, -1]] for bars in ax.patches]),
        [[0.5, 0], [0, 0.5]],
        {"bins": 0},
        "bins=0",
    ),
]
