"""SMOTE on the tables that people have."""

import datetime
import decimal
import tracemalloc

import keras
import numpy as np
import pandas as pd
import pytest
from imblearn import over_sampling
from scipy import sparse, spatial

from keras_hidden.tabular import SMOTE, smote, smote_stream
from tests.tabular.test_smote import positions

Y = np.repeat([0, 1], [60, 12])
T = np.random.default_rng(0).permutation(500)[:72]
DAYS = pd.Timestamp("2024-01-01") + pd.to_timedelta(T, "D")
MOMENTS = DAYS + pd.to_timedelta(T, "ms")
# Each is a linear function of T, and comes with the step in T that it is rounded to.
MEASUREMENTS = {
    "days": (DAYS, 1),
    "seconds": (DAYS.as_unit("s"), 1),
    "nanoseconds": (MOMENTS.as_unit("ns"), 0),
    "zone": (MOMENTS.tz_localize("UTC").tz_convert("Europe/Berlin"), 0),
    "duration": (pd.to_timedelta(T, "h"), 0),
    "date objects": (DAYS.date, 1),
    "zone objects": (pd.Series(MOMENTS.tz_localize("Asia/Tokyo"), dtype=object), 0),
    "duration objects": (
        pd.Series([datetime.timedelta(hours=int(t)) for t in T], dtype=object),
        0,
    ),
    "decimals": ([decimal.Decimal(int(t)) / 10 for t in T], 0),
    "Int16": (pd.array(T, "Int16"), 1),
    "large UInt64": (pd.array(T.astype("uint64") + 2**63, "UInt64"), 1),
    "Float32": (pd.array(T, "Float32"), 0),
    "sparse": (pd.arrays.SparseArray(T / 1), 0),
    "objects": (pd.Series(T, dtype=object), 1),
}
CATEGORIES = {
    "text": np.array(["a", "b", "ç"])[T % 3 * Y],
    "string": pd.array(np.array(["a", "b", None])[T % 3], "string"),
    "objects": pd.Series(np.array(["a", None, pd.NA])[T % 3], dtype=object),
    "category": pd.Categorical(T % 2 + Y, [2, 1, 0, 9], ordered=True),
    "bool": T % 2 > Y,
    "boolean": pd.array(T % 2 > Y, "boolean"),
    "unknown": pd.array(np.array([True, False, None])[T % 3], "boolean"),
    "period": DAYS.to_period("Q"),
    "interval": pd.cut(T, 3),
    "empty": [None] * 72,
}


def resampled(x, y=Y, **options):
    return SMOTE(seed=0, **options).fit_resample(x, y)


@pytest.mark.parametrize("name", MEASUREMENTS)
def test_measurements_of_every_type_move_in_step_and_gaps_stay(name):
    values, step = MEASUREMENTS[name]
    given = pd.DataFrame({"t": T / 1, "value": values})
    given["value"] = given["value"].mask(np.arange(72) == 3)
    x, _ = resampled(given)
    pd.testing.assert_frame_equal(x[:72], given, check_exact=True)
    value, low, high = x["value"].tolist(), T[60:].argmin() + 60, T[60:].argmax() + 60
    assert {type(one) for one in value[72:]} == {type(value[low])}
    shares = [float((v - value[low]) / (value[high] - value[low])) for v in value[72:]]
    t = T[low] + np.array(shares) * (T[high] - T[low])
    np.testing.assert_allclose(t, x["t"][72:], atol=step / 2 + 1e-3)
    if step:
        np.testing.assert_allclose(t, t.round(), atol=1e-6)


@pytest.mark.parametrize("alone", [False, True])
def test_categories_of_every_type_come_from_the_class(alone):
    given = pd.DataFrame(CATEGORIES)
    given = given if alone else given.assign(t=T)
    x, y = resampled(given)
    pd.testing.assert_frame_equal(x[:72], given)
    assert y.tolist() == [0] * 60 + [1] * 60
    for name in set(given) - {"t"}:
        assert set(map(str, x[name][72:])) <= set(map(str, given[name][60:]))


def test_a_date_weighs_as_much_as_a_typical_number():
    numbers = np.random.default_rng(1).normal(size=(72, 2))
    x, _ = resampled(pd.DataFrame(numbers).assign(day=MOMENTS), k=2)
    scale = np.median(numbers[60:].std(0)) / T[60:].std()
    days = (x["day"] - DAYS[0]) / pd.Timedelta(days=1, milliseconds=1)
    points = np.c_[x[[0, 1]], days * scale]
    positions(points[72:], points[60:72], 2)


@pytest.mark.parametrize(("width", "kinds"), [(2, 3), (2, 40), (20, 1)])
def test_neighbours_are_those_of_smote_nc(width, kinds):
    random = np.random.default_rng(0)
    numbers, ids = random.normal(size=(250, width)), random.integers(0, kinds, 250)
    x, _ = resampled(np.c_[numbers, ids], np.arange(250) < 70, k=2, categorical=-1)
    rare, step = numbers[:70], np.median(numbers[:70].std(0))
    squares = spatial.distance.cdist(rare, rare, "sqeuclidean")
    nearest = (squares + step**2 * (ids[:70, None] != ids[:70])).argsort(1)[:, 1:3]
    a, b = rare.repeat(2, 0), rare[nearest.ravel()]
    to_a, to_b = (spatial.distance.cdist(x[250:, :-1], ends) for ends in (a, b))
    detours = to_a + to_b - np.linalg.norm(a - b, axis=1)
    assert detours.min(1).max() < 1e-9


@pytest.mark.parametrize("form", ["sampler", "stream"])
def test_categories_alone_give_the_rows_of_imbalanced_learns_smote_n(form):
    # Each rare row is its own mix of the values a and b, in seven columns.
    random = np.random.default_rng(0)
    rare = random.permutation(128)[:12, None] >> np.arange(7) & 1
    common = random.random((200, 7)) < np.linspace(0.1, 0.4, 7)
    given, y = np.array(["a", "b"])[np.r_[rare, common]], np.arange(212) < 12
    peer = over_sampling.SMOTEN(k_neighbors=2, random_state=0).fit_resample(given, y)
    if form == "sampler":
        x, y = resampled(given, y, k=2)
        assert x.dtype == given.dtype
    else:
        stream = smote_stream(given, y, k=2, seed=0, batch_size=400)
        columns, y = next(stream.as_numpy_iterator())
        x = np.stack([columns[str(i)] for i in range(7)], axis=1).astype(str)
    assert y.sum() == 200
    ours, theirs = ({*map("".join, rows[labels])} for rows, labels in ((x, y), peer))
    assert ours == theirs and len(ours) > 12


@pytest.mark.parametrize(
    ("columns", "categorical"),
    [
        (["a", "a", "b"], "b"),
        ([2, 1, 0], 0),
        ([None, 1.5, np.nan], [False, False, True]),
        (pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)]), ("b", 1)),
        (["a", ("b", 1), "c"], {"c"}),
    ],
)
def test_odd_names_and_indexes_change_nothing(columns, categorical):
    values, names = np.c_[T, T**0.5, T % 3 * 10], np.array(["usual", "rare"])[Y]
    given = pd.DataFrame(values, index=["same"] * 72, columns=columns)
    labels = pd.Series(names, index=pd.MultiIndex.from_arrays([Y, T]), name=0)
    x, y = smote(given, labels, seed=0, categorical=categorical)
    expected = smote(values, names, seed=0, categorical=2)
    pd.testing.assert_frame_equal(x, pd.DataFrame(expected[0], columns=given.columns))
    pd.testing.assert_series_equal(y, pd.Series(expected[1], name=0))


def test_a_stream_has_times_as_seconds_and_keeps_the_gaps_of_the_large_class():
    given = pd.DataFrame(
        {"t": T / 1, "day": DAYS, "n": pd.array(T, "Int64"), "s": CATEGORIES["string"]}
    )
    given.iloc[0, :3], given.iloc[1, 0] = None, np.inf
    x, y = next(smote_stream(given, Y, batch_size=120).as_numpy_iterator())
    assert [np.isnan(x[name]).sum() for name in ("t", "day", "n")] == [1, 1, 1]
    assert np.isinf(x["t"]).sum() == 1 and set(x["s"]) == {b"a", b"b", b""}
    # 1 January 2024 is day 19,723.
    np.testing.assert_array_equal(x["day"] / 86400 - 19723, x["n"])
    np.testing.assert_array_equal(x["n"][y == 1], x["t"][y == 1].round())
    with pytest.raises(ValueError, match="different names"):
        smote_stream(given.set_axis([*"aabc"], axis=1), Y)


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_array])
def test_a_sparse_matrix_gives_what_its_dense_form_gives(kind):
    dense = np.random.default_rng(0).normal(size=(72, 9)).clip(0).astype("float32")
    x, _ = resampled(kind(dense))
    assert (type(x), x.dtype, x.indices.dtype) == (kind, "float32", "int32")
    np.testing.assert_allclose(x.toarray(), resampled(dense)[0], atol=1e-6)
    dense[70, 4] = np.nan
    with pytest.raises(ValueError, match=r"Column 4 .* row 70"):
        resampled(kind(dense))


@pytest.mark.parametrize("columns", [["amount", "code"], ["code"]])
def test_memory_is_linear_with_as_many_categories_as_rare_rows(columns):
    random, rare = np.random.default_rng(0), 3000
    codes = pd.Categorical(random.integers(0, rare, 3 * rare))
    given = pd.DataFrame({"amount": random.normal(size=3 * rare), "code": codes})
    tracemalloc.start()
    try:
        smote(given[columns], np.arange(3 * rare) < rare)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    # All distances at once would take 24,000 bytes per rare row.
    assert peak < 3000 * rare


def test_dummies_beside_text_stay_one_hot():
    rng = np.random.default_rng(0)
    raw = pd.DataFrame({name: rng.choice(list("abcd"), 200) for name in "stu"})
    frame = pd.get_dummies(raw, columns=["s", "t"])
    x, _ = smote(frame, np.arange(200) % 10 == 0, seed=0)
    for prefix in ("s_", "t_"):
        assert (x.filter(like=prefix).sum(axis=1) == 1).all()


def test_local_dates_stay_at_midnight_across_summer_time():
    days = pd.date_range("2020-01-01", periods=200, tz="Europe/Berlin")
    frame, y = pd.DataFrame({"day": days}), np.arange(200) % 10 == 0
    x, _ = smote(frame, y, seed=0)
    assert x.day.isin(days).all() and x.day.dtype == days.dtype
    ((seconds, _),) = smote_stream(frame, y, batch_size=360, seed=0)
    assert np.min(keras.tree.flatten(seconds)) == days[0].timestamp()


def test_a_column_too_large_for_distances_is_named():
    frame = pd.DataFrame({"a": np.arange(100.0), "c": np.arange(100) * 1e200})
    with pytest.raises(ValueError, match=r"Column 'c'.*overflow"):
        smote(frame, np.arange(100) % 10 == 0)
