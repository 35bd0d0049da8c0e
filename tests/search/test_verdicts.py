"""The statistics of `compare`, on simulated runs whose truth is known."""

import functools
import math
import pickle
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import keras_hidden as kh
from keras_hidden.search._comparing import Run, _statistics

PARTS = 20


def runs_of(by_part):
    """Runs whose score is the mean of those on the parts, `(seeds, parts)`."""
    left_out = (by_part.sum(1, keepdims=True) - by_part) / (by_part.shape[1] - 1)
    return [
        Run(seed, {"accuracy": row.mean()}, left_out={"accuracy": rest.tolist()})
        for seed, (row, rest) in enumerate(zip(by_part, left_out, strict=True))
    ]


def comparison(mode="max", **by_name):
    runs = {name: runs_of(np.asarray(one, float)) for name, one in by_name.items()}
    return kh.search.Comparison(runs, "accuracy", {"accuracy": mode})


def flat(*scores):
    return np.repeat(np.array(scores)[:, None], PARTS, 1)


@pytest.mark.parametrize("freedom", [1, 2, 2.5, 19, 400])
@pytest.mark.parametrize("probability", [0.975, 0.9999])
def test_the_quantile_is_scipys(probability, freedom):
    found = _statistics.t_quantile(probability, freedom)
    assert found == pytest.approx(stats.t.ppf(probability, freedom), rel=1e-4)


def test_if_only_seeds_vary_the_interval_is_that_of_the_paired_t_test():
    plain, other = [0.5, 0.6, 0.55, 0.52], [0.54, 0.65, 0.58, 0.57]
    found = comparison(baseline=flat(*plain), other=flat(*other))["other"]
    expected = stats.ttest_rel(other, plain).confidence_interval()
    assert found.interval == pytest.approx(expected, rel=1e-4)
    assert (found.mean, found.difference) == pytest.approx((0.585, 0.0425))
    assert found.verdict == "better"
    lower_is_better = comparison("min", baseline=flat(*plain), other=flat(*other))
    assert lower_is_better["other"].verdict == "worse"


def test_if_only_examples_vary_it_is_the_paired_t_test_over_those():
    plain, other = np.random.default_rng(0).normal(size=(2, PARTS))
    found = comparison(baseline=[plain] * 3, other=[other] * 3)["other"]
    expected = stats.ttest_rel(other, plain).confidence_interval()
    assert found.interval == pytest.approx(expected, rel=1e-4)


def test_one_more_right_answer_with_every_seed_is_no_proof():
    plain = np.arange(PARTS) < 10
    found = comparison(baseline=[plain] * 5, other=[np.arange(PARTS) < 11] * 5)
    assert found["other"].verdict == "unclear"


def test_one_seed_gives_no_verdict():
    found = comparison(baseline=flat(0.1), other=flat(0.9))
    assert found["other"].interval == (-math.inf, math.inf)
    assert found["other"].verdict == "unclear" and "One seed" in repr(found)


def share_called_better(spreads, seeds, by_examples, by_both, gain=0.0, repeats=1000):
    """Of comparisons in which any technique is. The sizes are standard deviations."""
    random, count = np.random.default_rng(0), 0

    def scores(spread):
        shared = random.normal(0, by_examples, PARTS)
        noise = shared + random.normal(0, by_both, (seeds, PARTS))
        return random.normal(0, spread, (seeds, 1)) + math.sqrt(PARTS) * noise

    for _ in range(repeats):
        techniques = {str(i): scores(one) for i, one in enumerate(spreads[1:])}
        techniques["0"] += gain
        found = comparison(baseline=scores(spreads[0]), **techniques)
        count += any(one.verdict == "better" for one in found.values())
    return count / repeats


@pytest.fixture
def quick_quantiles(monkeypatch):
    """SciPy's, which are ten times as fast, at degrees of freedom rounded down."""
    table = functools.cache(lambda p, freedom: stats.t.ppf(p, freedom))
    monkeypatch.setattr(
        _statistics, "t_quantile", lambda p, freedom: table(p, round(freedom, 1))
    )


@pytest.mark.parametrize(
    ("spreads", "seeds", "by_examples", "by_both"),
    [
        pytest.param([1] * 11, 3, 0, 0, id="seeds"),
        pytest.param([0] * 11, 3, 1, 0.1, id="a small validation set"),
        pytest.param([1] * 6, 2, 0.5, 1, id="both, and two seeds"),
        pytest.param([0, 3, 3, 3, *[1] * 7], 3, 0, 0, id="unequal spreads"),
    ],
)
def test_of_many_that_do_nothing_one_is_better_in_at_most_5_percent(
    quick_quantiles, spreads, seeds, by_examples, by_both
):
    assert share_called_better(spreads, seeds, by_examples, by_both) <= 0.05


def test_a_clear_gain_is_found_among_ten_with_three_seeds(quick_quantiles):
    assert share_called_better([0.5] * 11, 3, 0.4, 0.6, gain=5, repeats=100) > 0.85


def test_a_wild_technique_does_not_hide_a_steady_gain():
    found = comparison(
        baseline=flat(0.5, 0.51, 0.5),
        steady=flat(0.7, 0.711, 0.702),
        wild=flat(0.1, 0.9, 0.4),
    )
    assert [one.verdict for one in found.values()] == ["unclear", "better", "unclear"]


def test_any_technique_can_stand_as_the_baseline():
    found = comparison(baseline=flat(0, 0), a=flat(1, 2), b=flat(4, 5), c=flat(0, 9))
    other = found.against("a", ["b"])
    assert list(other) == ["a", "b"] and other["b"].interval == (3, 3)
    with pytest.raises(KeyError, match="'d' is none of"):
        found["d"]


def test_names_stay_text_in_the_table_the_html_and_the_plot():
    name = "<script>a & b</script> $\\x$ {0}"
    found = comparison(baseline=flat(0.5, 0.6), **{name: flat(0.75, 0.75)})
    row = repr(found).splitlines()[2]
    assert row.startswith(name) and "0.7500" in row and "+0.2000" in row
    page = ElementTree.fromstring(f"<div>{found._repr_html_()}</div>")
    assert name in [cell.text for cell in page.iter("td")]
    assert not list(page.iter("script"))
    figure = Figure()
    ax = found.plot(figure.subplots())
    figure.draw_without_rendering()
    assert tuple(ax.lines[2].get_xdata()) == found[name].interval
    assert repr(pickle.loads(pickle.dumps(found))) == repr(found)
