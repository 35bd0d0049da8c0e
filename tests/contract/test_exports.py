"""What holds for every export, whatever its kind."""

import doctest
import inspect
import operator

import keras
import numpy as np
import pytest

import keras_hidden as kh
from tests.contract import cases, kinds
from tests.contract.exports import CALLED, EXPORTS, RETURNED
from tests.support import ROOT, assert_same_arrays

each_export = pytest.mark.parametrize("name", EXPORTS)


def test_every_export_has_a_case_and_every_case_an_export():
    assert {case.export for case in cases.ALL} == set(EXPORTS) - set(RETURNED)


@pytest.mark.parametrize(("name", "origin"), RETURNED.items())
def test_a_type_that_is_returned_is_named_in_the_annotations(name, origin):
    function = operator.attrgetter(origin)(kh)
    assert EXPORTS[name].__name__ in str(function.__annotations__)


@pytest.mark.parametrize("name", sorted(set(EXPORTS) - set(RETURNED)))
def test_case_is_of_the_kind_that_fits(name):
    value = EXPORTS[name]
    found = {type(case) for case in cases.ALL if case.export == name}
    if not inspect.isclass(value):
        assert found
    elif issubclass(value, keras.Model):
        assert kinds.WrapperCase in found or not name.startswith("training")
    elif issubclass(value, keras.Layer):
        assert found & {kinds.LayerCase, kinds.MixerCase}
    elif issubclass(value, keras.callbacks.Callback):
        assert kinds.CallbackCase in found
    elif hasattr(value, "get_config"):
        assert kinds.ValueCase in found


SEARCHES = {name for name in CALLED if name.startswith("search.")}
SEARCHES |= {"compare", "improve", "search.Comparison"}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name in SEARCHES))
        for name in EXPORTS
    ],
)
def test_docstring_has_an_example_that_holds(name):
    value = EXPORTS[name]
    assert value.__doc__
    runner = doctest.DocTestRunner()
    namespace = {"kh": kh, "keras": keras, "np": np}
    for test in doctest.DocTestFinder().find(value, name, globs=namespace):
        runner.run(test)
    assert runner.tries > 0, "Give it an example that runs."
    assert runner.failures == 0


@each_export
def test_docs_name_it(name):
    """The index names it in full. The kernels have a table of their own."""
    if name.startswith("augment.kernels."):
        page, entry = "augmentation.md", f"`{name.rsplit('.', 1)[1]}("
    else:
        page, entry = "techniques.md", f"`kh.{name}`"
    assert entry in (ROOT / "docs" / page).read_text()


@cases.each(kinds.Case)
def test_10_bad_arguments_are_refused_by_name(case):
    assert case.refusals
    for call, message in case.refusals:
        with pytest.raises((ValueError, TypeError), match=message):
            call()


@cases.each(kinds.ValueCase)
def test_1_3_value_matches_its_reference_before_and_after_saving(case):
    value = case.make()
    case.reference(value)
    config = keras.saving.serialize_keras_object(value)
    restored = keras.saving.deserialize_keras_object(config)
    assert type(restored) is type(value)
    assert restored.get_config() == value.get_config()
    case.reference(restored)


@cases.each(kinds.FunctionCase)
def test_1_7_9_function_repeats_its_reference_in_numpy_arrays(case):
    result = case.call()
    assert all(isinstance(part, np.ndarray | np.generic | float) for part in result)
    case.reference(result)
    assert_same_arrays(result, case.call())


def test_the_other_names_of_arguments_mean_the_same():
    model = keras.Sequential(
        [keras.Input((2,)), *(keras.layers.Dropout(0.5, name=name) for name in "ab")]
    )
    for name in ("layers", "where"):
        copy = kh.retrofit.replace_dropout(model, **{name: "b"})
        assert [type(x).__name__ for x in copy.layers] == [
            "Dropout",
            "ScheduledDropout",
        ]
    with pytest.raises(TypeError, match="another name"):
        kh.retrofit.replace_dropout(model, layers="a", where="b")
    with pytest.raises(TypeError, match="another name"):
        kh.search.population_based_augment(None, None, population=2, trials=2)
    data = np.arange(20.0).reshape(10, 2), np.arange(10) > 6
    assert_same_arrays(
        kh.tabular.smote(data, k=2, seed=0), kh.tabular.smote(*data, k=2, seed=0)
    )
