import copy
import functools
import hashlib
import itertools
import json
import os
import pickle
import signal
import sqlite3

import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from keras_hidden.text import BackTranslation
from tests.core.storing import FORK, check_as_reader, die, exit_codes, room_for
from tests.support import python


class Stub:
    """Marks each sentence with a new number, and can fail after some batches."""

    def __init__(self, fails_after=None):
        self.batches, self._fails_after = [], fails_after
        self._numbers = itertools.count()

    def __call__(self, sentences):
        if len(self.batches) == self._fails_after:
            raise KeyboardInterrupt
        self.batches.append(sentences)
        return [f"{sentence}#{next(self._numbers)}" for sentence in sentences]


def quiet(forward, backward=list, **options):
    return BackTranslation(forward, backward, verbose=0, **options)


@given(st.lists(st.text() | st.text("Ab. \n?。", max_size=900), max_size=3))
def test_identity_translators_return_every_text_as_it_was(texts):
    assert quiet(list)(texts, 2) == [[text, text] for text in texts]


def test_texts_are_split_by_sentence_and_rejoined_in_order():
    mark = quiet(
        lambda batch: [f"<{s}" for s in batch], lambda batch: [f"{s}>" for s in batch]
    )
    text = (
        ' Dr. Li of the U.S. Navy paid 3.5 euros, e.g. here.  "Why?" Who\n\n好。行。 42'
    )
    assert mark(text, 1) == [
        ' <Dr. Li of the U.S. Navy paid 3.5 euros, e.g. here.>  <"Why?"> <Who>\n\n'
        "<好。><行。> 42"
    ]


def test_batches_and_sentences_are_bounded_and_each_is_translated_once():
    stub = Stub()
    augment = quiet(stub, batch_size=4, variants=3)
    texts = ["One. Two.", "Two.", "word " * 200]
    result = augment(texts)
    assert [len(set(own)) for own in result] == [3, 3, 3]
    assert augment(texts) == result
    # Two sentences, and two distinct pieces of the long text.
    assert list(map(len, stub.batches)) == [4, 4, 4]
    assert max(len(sentence) for batch in stub.batches for sentence in batch) <= 400


def test_an_empty_translation_leaves_the_original():
    assert quiet(lambda batch: [s * ("a" in s) for s in batch])("Yes. Nay.", 1) == [
        "Yes. Nay."
    ]


def test_an_interrupted_run_loses_no_finished_batch(tmp_path, capsys):
    texts, options = (
        [f"Text {i}" for i in range(10)],
        {"batch_size": 2, "cache": tmp_path},
    )
    broken, resumed = Stub(fails_after=3), Stub()
    with pytest.raises(KeyboardInterrupt):
        quiet(broken, **options)(texts, 1)
    result = BackTranslation(resumed, list, **options)(texts, 1)
    assert (
        sorted(s for batch in broken.batches + resumed.batches for s in batch) == texts
    )
    assert "4/4" in capsys.readouterr().out
    assert quiet(Stub(fails_after=0), **options)(texts, 1) == result
    assert quiet(list, **options)(texts, 1) == [[text] for text in texts]


def test_a_damaged_or_newer_cache_is_refused_and_left_alone(tmp_path):
    path = tmp_path / "translations.sqlite"
    sqlite3.connect(path).execute("PRAGMA user_version = 2").connection.close()
    with pytest.raises(ValueError, match="format version 2"):
        quiet(list, cache=tmp_path)
    path.write_text("notes " * 50)
    with pytest.raises(ValueError, match="not a cache of translations"):
        quiet(list, cache=tmp_path)
    assert path.read_text() == "notes " * 50


def mark(sentences, suffix):
    return [sentence + suffix for sentence in sentences]


def marker(suffix):
    calls = []

    def translate(sentences):
        calls.append(sentences)
        return mark(sentences, suffix)

    return translate


class Marker:
    def __init__(self, suffix):
        self._suffix, self.calls = suffix, 0

    def __call__(self, sentences):
        self.calls += 1
        return mark(sentences, self._suffix)

    def twice(self, sentences):
        return self(self(sentences))


def test_each_kind_of_function_has_entries_of_its_own_and_finds_them_again(tmp_path):
    functions = {
        "a": functools.partial(mark, suffix="a"),
        "b": functools.partial(mark, suffix="b"),
        "c": lambda batch: mark(batch, "c"),
        "d": lambda batch: mark(batch, "d"),
        "e": marker("e"),
        "f": marker("f"),
        "g": Marker("g"),
        "h": Marker("h"),
        "ii": Marker("i").twice,
        "jj": Marker("j").twice,
    }
    contents = []
    for _ in range(2):
        for suffix, function in functions.items():
            assert quiet(function, cache=tmp_path)("X", 1) == ["X" + suffix]
        contents.append((tmp_path / "translations.sqlite").read_bytes())
    assert contents[0] == contents[1]


def test_a_function_that_cannot_be_told_apart_needs_a_name(tmp_path):
    engine = type("Engine", (), {"__module__": "pytest", "__slots__": ()})()

    def translate(sentences):
        return engine and mark(sentences, "a")

    with pytest.raises(ValueError, match="cache_name="):
        quiet(translate, cache=tmp_path)
    assert quiet(translate, cache=tmp_path, cache_name="one")("X", 1) == ["Xa"]
    assert quiet(marker("b"), cache=tmp_path, cache_name="one")("X", 1) == ["Xa"]
    assert quiet(marker("b"), cache=tmp_path, cache_name="two")("X", 1) == ["Xb"]


def test_entries_of_the_first_release_go_to_one_partial_with_a_warning(tmp_path):
    quiet(list, cache=tmp_path)("Y")
    request = json.dumps(["forward", "partial", None, "X", 0, "X"]).encode()
    row = hashlib.sha256(request).digest(), '"Old"'
    with sqlite3.connect(tmp_path / "translations.sqlite") as database:
        database.execute("INSERT INTO translations VALUES (?, ?)", row)
    first, second = (functools.partial(mark, suffix=suffix) for suffix in "ab")
    with pytest.warns(UserWarning, match="only as 'partial'"):
        assert quiet(first, cache=tmp_path)("X", 1) == ["Old"]
    assert quiet(second, cache=tmp_path)("X", 1) == ["Xb"]
    assert quiet(first, cache=tmp_path)("X", 1) == ["Old"]


def test_a_read_only_cache_is_read_and_what_it_lacks_is_translated():
    def check(folder):
        assert quiet(Stub(fails_after=0), cache=folder)("A", 1) == ["A#0"]
        with pytest.warns(UserWarning, match="read-only"):
            assert quiet(Stub(), cache=folder)(["A", "B"], 1) == [["A#0"], ["B#0"]]

    check_as_reader(lambda folder: quiet(Stub(), cache=folder)("A", 1), check)


def test_a_cache_outlives_a_kill_and_a_full_disk_and_names_its_damage(tmp_path):
    def killed_in_a_transaction():
        database = sqlite3.connect(path)
        database.execute("PRAGMA cache_size = 1")
        database.execute("UPDATE translations SET text = zeroblob(99999)")
        die()

    path, texts = tmp_path / "translations.sqlite", [f"T{n}" * 50 for n in range(200)]
    quiet(Stub(), cache=tmp_path)("A", 1)
    assert exit_codes(killed_in_a_transaction) == [-signal.SIGKILL]
    assert quiet(Stub(fails_after=0), cache=tmp_path)("A", 1) == ["A#0"]
    augment = quiet(list, cache=tmp_path, batch_size=200)
    with pytest.raises(OSError, match=f"Make room.*{path}"), room_for(20_000):
        augment(texts, 1)
    assert quiet(Stub(fails_after=0), cache=tmp_path)("A", 1) == ["A#0"]
    augment(texts, 1)
    os.truncate(path, 20_000)
    with pytest.raises(ValueError, match=f"{path} is damaged.*Delete it"):
        augment(texts, 1)
    path.unlink()
    assert augment(texts, 1) == [[text] for text in texts]


def test_two_processes_share_a_cache_and_agree(tmp_path):
    barrier, results = FORK.Barrier(2), FORK.SimpleQueue()

    def translate(sentences):
        barrier.wait(60)
        return mark(sentences, str(os.getpid()))

    augment = quiet(translate, cache=tmp_path, cache_name="shared")
    assert exit_codes(*[lambda: results.put(augment("A", 2))] * 2) == [0, 0]
    assert results.get() == results.get() == augment("A", 2)


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_copy_has_the_translations_of_its_original(tmp_path, on_disk):
    augment = quiet(Marker("a"), cache=tmp_path if on_disk else None)
    augment("X", 1)
    for other in (copy.deepcopy(augment), pickle.loads(pickle.dumps(augment))):
        assert other("X", 1) == ["Xa"] and other.forward.calls == 1


def test_no_texts_give_no_variants_and_too_many_variants_are_refused():
    assert quiet(list)([]) == [] and quiet(list)("", 1) == [""]
    with pytest.raises(ValueError, match="from 1 to"):
        quiet(list, variants=10**12)
    with pytest.raises(ValueError, match="from 1 to"):
        quiet(list)("A", 10**12)


def test_a_stream_translates_ahead_and_draws_among_the_variants():
    stub, texts = Stub(), ["Red", "Green", "Blue"]
    augment = quiet(stub, variants=2, seed=0)
    stream = augment.stream(
        tf.data.Dataset.from_tensor_slices((texts, [0, 1, 2])).repeat(30)
    )
    assert len(stub.batches) == 1
    assert {(text.decode(), label) for text, label in stream.as_numpy_iterator()} == {
        (variant, label)
        for label, text in enumerate(texts)
        for variant in (text, *augment(text))
    }
    assert len(stub.batches) == 1


def test_a_function_of_the_wrong_form_is_refused():
    with pytest.raises(ValueError, match="`backward` must take a list"):
        quiet(list, lambda batch: batch[1:])("A text.")
    with pytest.raises(TypeError, match="`forward` must take a list"):
        quiet(str.upper)("A text.")


@pytest.mark.slow
def test_a_real_round_trip_samples_paraphrases_and_repeats_from_its_seed(tmp_path):
    script = """
import copy, json, keras_hidden as kh, torch
there, back = (
    kh.text.Translator(
        "google/flan-t5-small", prefix=f"translate {way}: ", temperature=0.4
    )
    for way in ("English to German", "German to English")
)
texts = ["The house is small. The weather is good today.", "I like to read books."]
options = {"variants": 6, "seed": 0, "verbose": 0}
runs = [kh.text.BackTranslation(there, back, **options) for _ in range(2)]
streamed = [x.decode() for x in next(runs[1].stream(texts).as_numpy_iterator())]
del torch.manual_seed
before = torch.get_rng_state()
german = copy.deepcopy(there)(["The house is small."] * 6, 0)
assert torch.equal(before, torch.get_rng_state())
print(json.dumps([german, streamed, *(run(texts) for run in runs)]))
"""
    german, streamed, first, second = json.loads(python("-c", script).splitlines()[-1])
    assert sum("Haus" in sentence for sentence in german) >= 3
    assert first == second
    assert len(set(first[0])) >= 3
    assert sum("house" in variant.lower() for variant in first[0]) >= 2
    assert sum("weather" in variant.lower() for variant in first[0]) >= 2
    assert streamed[1] in ("I like to read books.", *first[1])
