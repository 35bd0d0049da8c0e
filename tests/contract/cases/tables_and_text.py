import numpy as np

from keras_hidden import tabular, text
from tests.contract.kinds import Case, FunctionCase

# The rare class lies on the line y = 2x, from x = 1 to 3.
X = np.array([[9.0, 0]] * 9 + [[1, 2], [2, 4], [3, 6]])
Y = np.repeat([0, 1], [9, 3])


def fills_the_line(result):
    x, y = result
    rare = x[y == 1]
    assert len(set(rare[:, 0])) == 9 and rare.min() >= 1 and rare.max() <= 6
    np.testing.assert_allclose(rare[:, 1], 2 * rare[:, 0])


def equals(*expected):
    return lambda result: np.testing.assert_array_equal(
        np.sort(result[0], None), expected
    )


def back_translation(*functions, **options):
    return text.BackTranslation(*functions, verbose=0, **options)


CASES = [
    FunctionCase(
        export="tabular.smote",
        call=lambda: tabular.smote(X, Y, k=2, seed=0),
        reference=fills_the_line,
        refusals=[(lambda: tabular.smote(X, Y), "class 1 has 3 rows")],
    ),
    FunctionCase(
        export="tabular.SMOTE",
        call=lambda: tabular.SMOTE(k=2, seed=0).fit_resample(X, Y),
        reference=fills_the_line,
        refusals=[(lambda: tabular.SMOTE(ratio=2), "ratio=2")],
    ),
    FunctionCase(
        export="tabular.smote_stream",
        call=lambda: next(tabular.smote_stream(X, Y, k=2, seed=0).as_numpy_iterator()),
        reference=fills_the_line,
        refusals=[(lambda: tabular.smote_stream(X, Y, batch_size=0), "batch_size=0")],
    ),
    FunctionCase(
        export="tabular.augment_features",
        call=lambda: tabular.augment_features([[0.0], [4.0]], [0, 0], k=1, seed=0),
        reference=equals(-2, 0, 4, 6),
        refusals=[(lambda: tabular.augment_features(X, Y, "nosie"), "mean 'noise'")],
    ),
    FunctionCase(
        export="text.EDA",
        call=lambda: [np.array(text.EDA(operations=["swap"], seed=0)("One, two.", 1))],
        reference=equals("two, One."),
        refusals=[(lambda: text.EDA({}, alpha=2), "alpha=2")],
    ),
    FunctionCase(
        export="text.BackTranslation",
        call=lambda: [
            np.array(back_translation(list, lambda s: map(str.upper, s))("a", 1))
        ],
        reference=equals("A"),
        refusals=[(lambda: back_translation(list), "both `forward` and `backward`")],
    ),
    # It needs a model; tests/text has the real round trip.
    Case(
        export="text.Translator",
        refusals=[(lambda: text.Translator("t5", temperature=0), "temperature=0")],
    ),
]
