import numpy as np
import pytest
from scipy import spatial

from keras_hidden.tabular import augment_features
from tests.support import normal

X, Y = normal(40, 4), np.arange(40) % 2


def rows(x, y):
    return np.array(sorted(np.c_[x, y].tolist()))


@pytest.mark.parametrize(
    ("method", "sign"), [("interpolation", 1), ("extrapolation", -1)]
)
def test_k_copies_use_each_neighbour_of_the_class_once(method, sign):
    distances = spatial.distance.cdist(X, X) + 1e6 * (Y[:, None] != Y)
    neighbours = X[distances.argsort(1)[:, 1:4].T]
    expected = np.concatenate([X, *(X + sign * 0.3 * (neighbours - X))])
    x, y = augment_features(X.reshape(40, 2, 2), Y, method, strength=0.3, k=3, copies=3)
    assert (x.shape, x.dtype) == ((160, 2, 2), "float32")
    np.testing.assert_allclose(
        rows(x.reshape(160, 4), y), rows(expected, np.tile(Y, 4)), atol=1e-5
    )


def test_noise_follows_each_features_deviation():
    given = np.array([[-1.0, -10.0, 5.0], [1.0, 10.0, 5.0]])
    x, y = augment_features(given, [0, 1], "noise", copies=4000, seed=0)
    np.testing.assert_allclose((x - given[y]).std(0), [0.5, 5, 0], rtol=0.03)


def test_bad_input_is_refused_by_name():
    with pytest.raises(ValueError, match="copies=1000000000000"):
        augment_features(X, Y, copies=10**12)
    with pytest.raises(ValueError, match=r"NaN.* row 1,"):
        augment_features(np.where(Y[:, None], np.nan, X), Y, "noise")
    with pytest.raises(ValueError, match="class 0 has 20 rows"):
        augment_features(X, Y, k=20)
    with pytest.raises(TypeError, match="float features"):
        augment_features(X.astype(int), Y)
