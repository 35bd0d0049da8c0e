"""An override holds for one object, in one thread, for a while."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import tensorflow as tf

from keras_hidden._core import tensorflow_glue
from keras_hidden._core.model import overrides


class Base:
    def __init__(self):
        self.plain, self._hidden = 1, 2

    def call(self):
        return "base"

    @property
    def guarded(self):
        return self._hidden

    @guarded.setter
    def guarded(self, value):
        self._hidden = 10 * value


class Derived(Base):
    def call(self):
        return f"derived of {super().call()}"


def in_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_other_objects_and_threads_see_the_usual_values():
    mine, other = Base(), Base()

    def read(one=mine):
        return one.plain, one.guarded, one.call()

    with (
        overrides.replaced(mine, "plain", 5),
        overrides.changed(mine, "guarded", lambda usual: -usual),
        overrides.intercepted(mine, lambda call: call().upper()),
    ):
        assert read() == (5, -2, "BASE")
        assert read(other) == in_another_thread(read) == (1, 2, "base")
        assert vars(mine) == vars(other)


def test_writes_go_where_they_would_and_an_error_leaves_the_class_as_it_was():
    before, mine, other = dict(vars(Base)), Base(), Base()
    with (
        pytest.raises(KeyError),
        overrides.replaced(mine, "plain", 5),
        overrides.replaced(mine, "guarded", 5),
    ):
        other.plain = other.guarded = mine.plain = 3
        raise KeyError
    assert (other.plain, other.guarded, mine.plain) == (3, 30, 3)
    assert dict(vars(Base)) == before


def test_overrides_nest_and_super_does_not_apply_them_twice():
    base, derived = Base(), Derived()
    with (
        overrides.intercepted(base, lambda call: "never"),
        overrides.intercepted(derived, lambda call: f"({call()})"),
        overrides.intercepted(derived, lambda call: f"[{call()}]"),
    ):
        assert derived.call() == "[(derived of base)]"


def test_a_thread_that_ends_first_does_not_end_the_override_of_another():
    mine, entered, may_leave = Base(), threading.Event(), threading.Event()

    def hold():
        with overrides.replaced(mine, "plain", 7):
            entered.set()
            may_leave.wait()

    thread = threading.Thread(target=hold)
    thread.start()
    entered.wait()
    with overrides.replaced(mine, "plain", 5):
        may_leave.set()
        thread.join()
        assert mine.plain == 5
    assert mine.plain == 1 and "plain" not in vars(Base)


def test_separate_attributes_are_read_and_written_by_one_thread_alone():
    mine = Base()
    with overrides.separate([(mine, "plain", 5)]):
        mine.plain += 1
        assert in_another_thread(lambda: mine.plain) == 1
        in_another_thread(lambda: setattr(mine, "plain", 3))
        assert mine.plain == 6
    assert mine.plain == 3 and "plain" not in vars(Base)


def test_functions_run_eagerly_in_the_calling_thread_alone():
    is_eager = tf.function(lambda: tf.executing_eagerly())
    with tensorflow_glue.eager_functions():
        assert is_eager() and not in_another_thread(is_eager)
