import copy
import multiprocessing
import pickle
from concurrent import futures

import numpy as np
import pandas as pd
import pytest
import sklearn
from imblearn import over_sampling
from imblearn.pipeline import Pipeline, make_pipeline
from sklearn import model_selection, preprocessing
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import NearestNeighbors

from keras_hidden.tabular import SMOTE, augment_features, smote
from tests.support import ROOT, assert_same_arrays, normal
from tests.tabular.test_smote import X, Y


def test_it_gives_the_rows_of_smote_in_the_order_of_imbalanced_learn():
    x, y = SMOTE(ratio={1: 0.5, 2: 0.3}, seed=0).fit_resample(X, Y)
    peer = over_sampling.SMOTE(sampling_strategy={1: 50, 2: 30}).fit_resample(X, Y)
    np.testing.assert_array_equal(x[:130], X)
    np.testing.assert_array_equal(y, peer[1])
    shuffled = smote(X, Y, {1: 0.5, 2: 0.3}, seed=0)[0]
    assert sorted(x.tolist()) == sorted(shuffled.tolist())


def test_clones_and_copies_do_the_same_and_parameters_are_checked():
    sampler = SMOTE(ratio={2: 0.5}, k=np.int64(3), seed=1, categorical=[0])
    pickled = pickle.loads(pickle.dumps(sampler))
    for other in (sklearn.clone(sampler), copy.deepcopy(sampler), pickled):
        assert_same_arrays(other.fit_resample(X, Y), sampler.fit_resample(X, Y))
    assert sampler.set_params(k=2).fit(X, Y) is sampler
    for wrong, message in [({"sed": 1}, "mean 'seed'"), ({"ratio": 2}, "ratio=2")]:
        with pytest.raises(ValueError, match=message):
            sampler.set_params(k=4, **wrong)
    assert repr(sampler) == "SMOTE(ratio={2: 0.5}, k=2, seed=1, categorical=[0])"


@pytest.mark.parametrize("routing", [False, True])
def test_a_search_tunes_it_and_scores_real_rows_only(routing):
    def prior(pipeline, x, y):
        assert len(x) == len(y) == 65
        return pipeline[-1].class_prior_[2]

    pipeline = make_pipeline(SMOTE(k=2), GaussianNB())
    grid = {"smote__ratio": [0.5, 1.0]}
    with sklearn.config_context(enable_metadata_routing=routing):
        search = model_selection.GridSearchCV(pipeline, grid, scoring=prior, cv=2)
        search.fit(X, Y)
        assert len(model_selection.cross_val_score(pipeline, X, Y, cv=2)) == 2
    np.testing.assert_allclose(search.cv_results_["mean_test_score"], [1 / 4, 1 / 3])
    assert pickle.loads(pickle.dumps(search.best_estimator_)).predict(X).shape == (130,)
    assert "SMOTE" in sklearn.utils.estimator_html_repr(search.best_estimator_)


def test_it_stands_after_an_encoder_or_last_but_not_in_scikit_learns_pipeline():
    words = pd.DataFrame({"word": [f"w{i % 40}" for i in range(130)]})
    steps = [("encode", preprocessing.OneHotEncoder()), ("fill", SMOTE())]
    assert Pipeline(steps).fit(words, Y).fit_resample(words, Y)[0].shape == (300, 40)
    steps.append(("model", LogisticRegression()))
    assert len(Pipeline(steps).fit(words, Y).predict(words)) == 130
    with pytest.raises(TypeError, match="transform"):
        sklearn.pipeline.Pipeline(steps).fit(words, Y)


@pytest.mark.parametrize("ratio", [0.1, 0.5, 1.0, {1: 0.3}])
def test_the_manuals_correction_gives_the_true_probabilities(ratio):
    page = (ROOT / "docs/tables.md").read_text().split("### Correcting")[1]
    code = page.split("```python")[1].split("```")[0]
    y = np.repeat([0, 1], [976, 24])
    more_y = smote(normal(1000, 2), y, ratio)[1]
    # Bayes's rule, for three rows with these ratios of the classes' likelihoods.
    likelihood = np.array([[0.2], [1.0], [30.0]])

    def posterior(prior):
        return prior * likelihood / (prior * likelihood + 1 - prior)

    class Model:
        def predict(self, x):
            return posterior(more_y.mean())

    names = dict(np=np, train=(None, y), valid=[None], more_y=more_y, model=Model())  # noqa: C408
    exec(code, names)
    np.testing.assert_allclose(names["corrected"][:, 1:], posterior(0.024))


WIDE = np.random.default_rng(0).normal(size=(900, 20)), np.arange(900) < 300


def new_rows(seed):
    results = SMOTE(seed=seed).fit_resample(*WIDE), augment_features(*WIDE, seed=seed)
    return [x.tobytes() for x, _ in results]


def test_threads_agree_and_forked_workers_neither_hang_nor_share_draws():
    with futures.ThreadPoolExecutor(3) as threads:
        assert list(threads.map(new_rows, [0] * 3)) == [new_rows(0)] * 3
    # This starts OpenMP's threads, after which OpenMP hangs in a forked process.
    NearestNeighbors(algorithm="brute").fit(WIDE[0]).kneighbors()
    with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
        first, second = pool.map_async(new_rows, [None, None], 1).get(60)
    assert len({*first, *second}) == 4
