"""Each search finds a planted truth, and does not once its scores say nothing."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import keras_hidden as kh
from keras_hidden.search import _population, _worker
from tests.search.problem import DATA, INVERTED, OPTIONS, build_model, inverting
from tests.support import assert_same_arrays
from tests.training.planted import LOSS, squares


@pytest.fixture(params=[True, False], ids=["signal", "no_signal"])
def has_signal(request, monkeypatch):
    if not request.param:
        score = {"accuracy": 0.5, "loss": 1.0}
        monkeypatch.setattr(_worker.Worker, "_score", lambda *_: score)
    return request.param


@pytest.fixture
def trainings(monkeypatch):
    """The variables before and after each training, in the order of the history."""
    seen, train = [], _worker.Worker._train

    def watched(self, *arguments):
        before = self.child.state()
        train(self, *arguments)
        seen.append((before, self.child.state()))

    monkeypatch.setattr(_worker.Worker, "_train", watched)
    return seen


def plotted(result):
    return [
        len(dots.get_offsets()) for dots in result.plot(Figure().subplots()).collections
    ]


@pytest.mark.slow
@pytest.mark.long
def test_the_controller_comes_to_propose_invert(has_signal, trainings):
    result = kh.search.auto_augment(build_model, DATA, trials=80, epochs=5, **OPTIONS)
    assert (
        inverting(trial.policy for trial in result.history[-16:]) > 0.45
    ) == has_signal
    best = sorted(result.history, key=lambda trial: (-trial.accuracy, trial.loss))[:5]
    assert result.policy.sub_policies == sum((t.policy.sub_policies for t in best), ())
    assert plotted(result) == [80]
    # Each trial has a new model: a kernel of its own, and biases of zero.
    kernels, biases = zip(*(before[:2] for before, _ in trainings), strict=True)
    assert len(np.unique(kernels, axis=0)) == 80 and not np.any(biases)
    # After the four weights come the optimizer's steps, its rate, and its moments.
    assert not any(
        value.any() for before, _ in trainings for value in (before[4], *before[6:])
    )


@pytest.mark.slow
def test_density_matching_undoes_the_inversion_without_training(
    has_signal, monkeypatch
):
    steps, train = [], _worker.Worker._train

    def counted(self, rows, epochs, key):
        train(self, rows, epochs, key)
        steps.append((len(rows), int(self.child.model.optimizer.iterations)))

    monkeypatch.setattr(_worker.Worker, "_train", counted)
    options = {"trials": 50, "folds": 2, "draws": 1, "top": 3, "random_trials": 10}
    result = kh.search.fast_auto_augment(build_model, DATA, **options, **OPTIONS)
    assert (inverting([result.policy]) > 0.45) == has_signal
    late = [trial.policy for trial in result.history[-20:]]
    assert (inverting(late) > 0.35) == has_signal
    assert len(result.policy.sub_policies) == 2 * 3 * 5
    assert set(steps) == {(40, 20)}
    assert plotted(result) == [50, 50]


@pytest.mark.slow
def test_an_image_counts_with_the_best_of_five_draws_and_accuracy_can_rank():
    images, labels = squares(4000, seed=1)
    options = OPTIONS | {"validation_data": (255 - images, labels), "ops": ["Invert"]}
    options |= {"metric": "accuracy", "mapping": "torchvision", "top": 6}
    result = kh.search.fast_auto_augment(
        build_model, DATA, trials=6, folds=1, **options
    )
    plain, *trials = result.history
    assert plain.accuracy == 0
    for trial in trials:
        # An image is right once exactly one of a sub-policy's two steps inverts it.
        chances = [(a.probability, b.probability) for a, b in trial.policy.sub_policies]
        never = (1 - np.mean([a + b - 2 * a * b for a, b in chances])) ** 5
        assert trial.accuracy == pytest.approx(1 - never, abs=0.012)
        assert trial.loss / plain.loss == pytest.approx(never, abs=0.012)
    assert result.policy.mapping == "torchvision"
    assert result.plot(Figure().subplots()).get_ylabel() == "Validation accuracy"


@pytest.mark.slow
def test_fast_auto_augment_follows_its_metric_when_the_other_disagrees(monkeypatch):
    def score(self, *arguments):
        share = inverting([self._layer.policy])
        return {"accuracy": share, "loss": share}

    monkeypatch.setattr(_worker.Worker, "_score", score)
    options = {"trials": 40, "epochs": 1, "folds": 1, "top": 1, "random_trials": 8}
    options |= OPTIONS | {"metric": "accuracy"}
    result = kh.search.fast_auto_augment(build_model, DATA, **options)
    assert result.policy == max(result.history, key=lambda t: t.accuracy).policy
    assert inverting(trial.policy for trial in result.history[-10:]) > 0.27


@pytest.mark.slow
@pytest.mark.long
def test_the_population_breeds_a_schedule_that_inverts(has_signal, tmp_path, trainings):
    options = {"trials": 8, "epochs": 41, "interval": 4, "directory": tmp_path}
    result = kh.search.population_based_augment(build_model, DATA, **options, **OPTIONS)
    schedule = kh.augment.PolicySchedule.load(tmp_path / "policy.json")
    assert schedule == result.policy and len(schedule) == 41
    assert inverting([schedule[0]]) == 0 and not list(tmp_path.glob("*.npz"))

    trials = {(trial.step, trial.group): trial for trial in result.history}
    trial = min((trials[41, i] for i in range(8)), key=lambda t: (-t.accuracy, t.loss))
    for start in range(40, -1, -4):
        assert set(schedule.policies[start : trial.step]) == {trial.policy}
        trial = trials.get((start, trial.parent))
    assert sum(t.parent not in (None, t.group) for t in result.history) == 2 * 10
    states = dict(zip(trials, trainings, strict=True))
    for trial in result.history[8:]:
        parent = (trial.step - 1) // 4 * 4, trial.parent
        assert_same_arrays(states[trial.step, trial.group][0], states[parent][1])

    layer, model = kh.augment.AutoAugment(seed=0), build_model()
    model.compile(model.optimizer, LOSS, metrics=["accuracy"])
    data = layer.stream(tuple(np.concatenate([part] * 10) for part in DATA))
    replay = kh.callbacks.PolicyReplay(schedule, layer)
    model.fit(data, epochs=4, callbacks=[replay], shuffle=False, verbose=0)
    assert layer.policy == schedule[30]
    assert (model.evaluate(*INVERTED, verbose=0)[1] > 0.9) == has_signal


def test_exploring_redraws_a_fifth_and_nudges_the_rest_within_range():
    values = _population.explore(np.tile([5, 9], (40_000, 1)), np.random.RandomState(0))
    nudged = np.array([0, 0, 1, 1, 1, 2, 1, 1, 1, 0, 0]) / 8
    np.testing.assert_allclose(
        np.bincount(values[:, 0]) / 40_000, 0.8 * nudged + 0.2 / 11, atol=0.01
    )
    clipped = np.array([0, 0, 0, 0, 0, 0, 1, 1, 1, 5]) / 8
    np.testing.assert_allclose(
        np.bincount(values[:, 1]) / 40_000, 0.8 * clipped + 0.02, atol=0.01
    )
