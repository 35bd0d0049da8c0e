import numpy as np
import pandas as pd
import pytest
from scipy import spatial, stats

from keras_hidden.callbacks import AugmentationScheduler
from keras_hidden.tabular import smote, smote_stream
from tests.support import normal

X, Y = normal(130, 3).astype("float64"), np.repeat([0, 1, 2], [100, 20, 10])


def new_rows(x, original=X):
    return spatial.distance.cdist(x, original).min(1) > 1e-9


def positions(points, members, k):
    """How far along a segment to one of k nearest neighbours each point lies."""
    nearest = spatial.distance.cdist(members, members).argsort(1)[:, 1 : k + 1]
    a, b = members.repeat(k, 0), members[nearest.ravel()]
    u = ((points[:, None] - a) * (b - a)).sum(-1) / ((b - a) ** 2).sum(-1)
    misses = np.linalg.norm(
        a + u.clip(0, 1)[..., None] * (b - a) - points[:, None], axis=-1
    )
    assert misses.min(1).max() < 1e-5
    return u[np.arange(len(points)), misses.argmin(1)]


def epoch(stream):
    return tuple(map(np.concatenate, zip(*stream, strict=True)))


@pytest.mark.parametrize("form", ["arrays", "stream"])
def test_originals_stay_and_new_rows_lie_evenly_between_neighbours(form):
    x, y = (
        smote(X, Y, k=3, seed=0)
        if form == "arrays"
        else epoch(smote_stream(X, Y, k=3, seed=0))
    )
    new = new_rows(x)
    assert np.bincount(y).tolist() == [100] * 3
    assert sorted(map(tuple, np.c_[x, y][~new])) == sorted(map(tuple, np.c_[X, Y]))
    u = np.concatenate([positions(x[new & (y == c)], X[c == Y], 3) for c in (1, 2)])
    assert stats.kstest(2 * np.minimum(u, 1 - u), "uniform").pvalue > 0.01
    assert 0.3 < new[:100].mean() < 0.8


def test_ratio_fills_only_the_classes_below_it():
    assert np.bincount(smote(X, Y, 0.15)[1]).tolist() == [100, 20, 15]
    assert np.bincount(smote(X, Y, np.float32(0.7))[1]).tolist() == [100, 70, 70]
    with pytest.warns(UserWarning, match="adds nothing"):
        assert len(smote(X, Y, 0.1)[0]) == 130


def test_a_ratio_per_class_fills_the_classes_that_it_names():
    names = pd.Series(np.array(["a", "b", "c"])[Y])
    expected = {"a": 100, "b": 20, "c": 40}
    assert smote(X, names, {"c": 0.4})[1].value_counts().to_dict() == expected
    assert smote(X, pd.get_dummies(names), {"c": 0.4})[1].sum().to_dict() == expected
    stream = smote_stream(X, Y, {1: 0.3, 2: 1})
    assert np.bincount(epoch(stream)[1]).tolist() == [100, 30, 100]


def test_nan_and_infinity_stay_in_a_class_that_does_not_grow():
    given = X.copy()
    given[0], given[105] = np.nan, np.inf
    x, y = smote(given, Y, {2: 1.0})
    assert np.isnan(x).sum() == np.isinf(x).sum() == 3 and np.isfinite(x[y == 2]).all()


@pytest.mark.parametrize(
    "encode",
    [
        np.array(["a", "b", "ç"]).take,
        lambda y: np.eye(3, dtype="float32")[y],
        lambda y: y[:, None].astype("uint8"),
    ],
)
def test_labels_keep_their_form(encode):
    y = smote(X, encode(Y), seed=0)[1]
    assert (y.dtype, y.shape[1:]) == (encode(Y).dtype, encode(Y).shape[1:])
    assert np.unique(y, axis=0, return_counts=True)[1].tolist() == [100] * 3


@pytest.mark.parametrize("dtype", ["float16", "float32", "int64", "uint8"])
def test_any_dtype_and_rank_is_kept_without_wrapping_around(dtype):
    given = np.random.default_rng(0).integers(100, 200, (130, 2, 2)).astype(dtype)
    for x, _ in (smote(given, Y), epoch(smote_stream(given, Y))):
        assert (x.dtype, x.shape) == (dtype, (300, 2, 2))
        assert x.min() >= 100 and x.max() < 200


def frame():
    return pd.DataFrame(
        {
            "size": X[:, 0].astype("float32"),
            "count": (100 * X[:, 1]).astype("int16"),
            "zip": np.array([10, 50, 90])[np.arange(130) % 3],
            "town": [f"town {y}{i % 2}" for i, y in enumerate(Y)],
            "kind": pd.Categorical(np.arange(130) % 2),
        },
        index=np.arange(130)[::-1],
    )


def test_a_frame_keeps_its_columns_and_its_categories_are_copied():
    given, labels = frame(), pd.Series(Y, name="label", dtype="category")
    x, y = smote(given, labels, categorical=["zip", "town"], seed=0)
    pd.testing.assert_frame_equal(given, frame())
    pd.testing.assert_series_equal(x.dtypes, given.dtypes)
    assert (y.name, y.dtype) == ("label", labels.dtype)
    assert set(x["zip"]) == {10, 50, 90}
    assert [int(town[5]) for town in x["town"]] == y.tolist()
    assert x["size"].nunique() == 300

    columns, y = next(iter(smote_stream(given, Y, categorical=[2, 3], batch_size=300)))
    assert set(columns["zip"].numpy()) == {10, 50, 90}
    assert [int(town[5:6]) for town in columns["town"].numpy()] == y.numpy().tolist()


def test_duplicate_rows_are_neighbours_like_any_other():
    given = X.copy()
    given[100:] = 7.0
    x, y = smote(given, Y, seed=0)
    np.testing.assert_array_equal(x[y > 0], np.full((200, 3), 7.0))


def test_a_stream_is_balanced_fresh_and_repeatable():
    stream = smote_stream(X, Y, seed=1, batch_size=30)
    assert len(stream) == 10
    assert {tuple(np.bincount(y)) for _, y in stream} == {(10, 10, 10)}
    second, third = epoch(stream)[0], epoch(stream)[0]
    assert new_rows(third, second).sum() == 170
    again = smote_stream(X, Y, seed=1, batch_size=30)
    AugmentationScheduler(again).on_epoch_begin(1)
    np.testing.assert_array_equal(epoch(again)[0], second)


def with_nan(table):
    table.iloc[107, 0] = np.nan
    return table


@pytest.mark.parametrize("function", [smote, smote_stream])
@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (with_nan(frame()), Y, {"categorical": "town"}, "Column 'size'.* row 107"),
        (np.where(X > 1, np.inf, X), Y, {}, "Column . of `x` has NaN, infinity"),
        (frame().assign(a=[1, "?"] * 65), Y, {}, r"'\?'.*categorical=\['a'\]"),
        (frame().assign(a=[[1]] * 130), Y, {}, "Column 'a'.*neither"),
        (frame().assign(a=pd.NaT), Y, {}, "Column 'a'.* row 100"),
        (frame()[:0], Y[:0], {}, "rows and columns"),
        (X, ["a", "b"] * 64 + ["a", np.nan], {}, "no label in row 129"),
        (X, np.array([0, 1] * 64 + [0, pd.NA]), {}, "no label in row 129"),
        (frame(), Y, {"categorical": ["twon"]}, "categorical='twon'"),
        (X, np.array(["a", "b", "rare"])[Y], {"k": 10}, "'rare' has 10 rows.*k=9"),
        (X, Y[1:], {}, "each of the 130 rows"),
        (X, X[:, 0], {}, "regression"),
        (X, np.ones((130, 2)), {}, "one-hot"),
        (X, Y * 0, {}, "two classes"),
        (X, Y, {"ratio": 1e12}, "ratio=1000000000000"),
        (X, Y, {"ratio": {1: 50}}, "Divide a number of rows"),
        (X, Y, {"ratio": {"1": 0.5}}, "No row is of '1'"),
        (X, Y, {"k": 10**12}, "from 1 to 1000"),
        (np.ones((40_000, 1)), np.arange(40_000).clip(20_000), {}, "at most 100,"),
    ],
)
def test_bad_input_is_refused_by_name(function, x, y, options, message):
    with pytest.raises(ValueError, match=message):
        function(x, y, **options)
