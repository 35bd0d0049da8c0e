# ruff: noqa: RUF001
import collections
import copy
import multiprocessing
import pickle
import shutil
import sys
import threading
import time
import unicodedata
from concurrent import futures

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from keras_hidden.text import EDA, _wordnet
from tests.support import python

WORDS = [f"w{index}" for index in range(20)]
TEXT = " ".join(WORDS)
SYNONYMS = {word: [f"s{word}"] for word in WORDS}


def variants(operation, text=TEXT, count=50, synonyms=SYNONYMS, **options):
    return EDA(synonyms, seed=0, operations=[operation], **options)(text, count)


def test_replace_changes_n_distinct_words_at_every_occurrence():
    for words in map(str.split, variants("replace", f"{TEXT} {TEXT}", alpha=0.1)):
        assert [word.removeprefix("s") for word in words] == WORDS * 2
        assert (
            list(collections.Counter(w for w in words if w[0] == "s").values())
            == [2] * 4
        )


def test_insert_adds_n_synonyms_anywhere():
    results = list(map(str.split, variants("insert", count=200, alpha=0.15)))
    for words in results:
        assert [word for word in words if word[0] == "w"] == WORDS
        assert len(words) == 23
    assert {i for words in results for i, w in enumerate(words) if w[0] == "s"} == set(
        range(23)
    )


def test_swap_keeps_the_words_and_exchanges_n_pairs():
    for words in map(str.split, variants("swap", alpha=0.01)):
        assert sorted(words) == sorted(WORDS)
        assert sum(a != b for a, b in zip(words, WORDS, strict=True)) == 2


def test_delete_drops_each_word_by_chance_but_never_all():
    lengths = [
        len(text.split(" ")) for text in variants("delete", count=500, alpha=0.3)
    ]
    assert np.mean(lengths) == pytest.approx(14, abs=0.3)
    assert set(variants("delete", count=200, alpha=1)) == set(WORDS)


def test_each_variant_has_one_edit_and_all_four_occur():
    def kind(words):
        return np.sign(len(words) - 20), any(word[0] == "s" for word in words)

    kinds = collections.Counter(
        kind(v.split()) for v in EDA(SYNONYMS, 0.5, 0)(TEXT, 99)
    )
    assert set(kinds) == {(0, True), (1, True), (0, False), (-1, False)}
    assert max(kinds.values()) == 25


def test_case_punctuation_and_scripts_survive():
    synonyms = {"CAFÉ": ["thé"], "дом": ["здание"], "हिन्दी": ["भाषा"], "the": ["no"]}
    text = "«Café», THE café… CAFÉ!\n\tДом (हिन्दी) 你好。 👍"
    expected = "«Thé», THE thé… THÉ!\n\tЗдание (भाषा) 你好。 👍"
    assert variants("replace", text, 1, synonyms, alpha=1) == [expected]


@given(st.text(), st.floats(0, 1))
def test_swap_loses_nothing_and_delete_invents_nothing(text, alpha):
    for swapped in variants("swap", text, 2, None, alpha=alpha):
        assert sorted(swapped) == sorted(text)
    for rest in variants("delete", text, 2, None, alpha=alpha):
        assert not collections.Counter(rest) - collections.Counter(text)
        assert any(map(str.isalnum, rest)) == any(map(str.isalnum, text))


TOKENS = """-5 +3.5 −2 .5 $5 €1,200.50 5€ 50% 1/2 3:45 10°C 12" C++ C# .NET A-
AT&T @home #tag_ /usr/bin/ --force https://a.example/b_(c)?d=1&e= me+x@a.example
don't dogs' 's '90s 'cause U.S. Dr. f(x) (s)he :D <3 ok👍🏽 ❤️you 1️⃣
हिन्दी مرحبًا 你好""".split()  # noqa: SIM905


@pytest.mark.parametrize("token", [*TOKENS, "$ 5", "5 %", "10\xa0000"])
def test_a_token_stays_whole_in_every_edit(token):
    def results(operation, synonyms=None):
        return set(
            variants(operation, f"go ({token}), now!", 40, synonyms, stop_words=[])
        )

    assert results("swap") == {
        f"{token} (go), now!",
        f"go (now), {token}!",
        f"now ({token}), go!",
    }
    rests = results("delete")
    assert "go (), now!" in rests
    assert all(token in rest or not rest.strip("gonw (),!") for rest in rests)
    assert results("replace", {token: ["7"]}) == {"go (7), now!"}
    assert all(token in text for text in results("insert", {"go": ["7"]}))


def test_quotes_and_emoji_on_their_own_stay_in_place():
    assert variants("swap", "'One' 👩‍👩‍👧 :-) \"2\"...", 1) == [
        "'2' 👩‍👩‍👧 :-) \"One\"..."
    ]
    assert variants("swap", "¿‘Uno dos’?", 1) == ["¿‘dos Uno’?"]


@pytest.mark.parametrize("text", ["a b", "a a a a a a b", "the w1", TEXT])
@pytest.mark.parametrize("alpha", [0.01, 1])
def test_no_variant_is_the_original(text, alpha):
    for operations in (["swap"], ["delete"], ["replace", "insert", "swap", "delete"]):
        assert text not in EDA(SYNONYMS, alpha, operations=operations)(text, 60)


def test_an_edit_that_is_impossible_gives_way_to_the_chosen_ones_only():
    assert EDA({}, operations=["replace", "swap"])("a b") == ["b a"] * 4
    assert EDA({}, operations=["replace", "swap"])("a a") == ["a a"] * 4


@pytest.mark.parametrize("operation", ["replace", "insert", "swap", "delete"])
def test_protected_words_and_phrases_come_through_every_edit(operation):
    text = "w1 NOT, w2 New  York's w3 don’t york knot"
    synonyms = {word: ["wrong"] for word in ("not", "new", "york's", "don’t")}
    synonyms |= {"york": ["x"], "knot": ["y"]}
    protect = {"not", "new york", "don't"}
    results = variants(operation, text, 60, synonyms, alpha=0.5, protect=protect)
    for result in results:
        assert result != text and "wrong" not in result.lower()
        assert (
            result.index("NOT,") < result.index("New  York's") < result.index("don’t")
        )
    for free in ("york", "knot") * (operation != "insert"):
        assert any(free not in result.split()[-2:] for result in results)
    assert variants(operation, "Not!", 1, synonyms, protect=protect) == ["Not!"]


def test_empty_and_one_word_texts_work_and_lists_give_lists():
    eda = EDA(lambda word: None)
    assert eda(["", " ? ", "Word."]) == [[""] * 4, [" ? "] * 4, ["Word."] * 4]
    assert eda([]) == []
    assert EDA(SYNONYMS, alpha=0)(TEXT) == [TEXT] * 4


def test_a_seed_repeats_the_calls_and_each_call_is_new():
    first, second = EDA(SYNONYMS, seed=3), EDA(SYNONYMS, seed=3)
    calls = [first(TEXT), first(TEXT)]
    assert calls == [second(TEXT), second(TEXT)]
    assert calls[0] != calls[1]


def test_a_copy_goes_on_where_the_original_is():
    eda = EDA(SYNONYMS, seed=0, protect=["w1 w2"])
    eda(TEXT)
    copies = copy.deepcopy(eda), pickle.loads(pickle.dumps(eda))
    assert [one(TEXT) for one in copies] == [eda(TEXT)] * 2


def test_threads_share_no_draws_and_look_up_one_word_at_a_time():
    inside = []

    def synonyms(word):
        inside.append(word)
        time.sleep(0.001)
        assert inside.pop() == word and not inside
        return SYNONYMS[word]

    eda, alone = EDA(synonyms, seed=0), EDA(SYNONYMS, seed=0)
    with futures.ThreadPoolExecutor(4) as threads:
        results = list(threads.map(eda, [TEXT] * 12))
    assert sorted(results) == sorted(alone(TEXT) for _ in range(12))


class Variants(keras.utils.PyDataset):
    """Each batch is the bytes of four variants of one text."""

    num_batches = 4

    def __init__(self, eda):
        super().__init__(workers=2, use_multiprocessing=True)
        self.eda = eda

    def __getitem__(self, index):
        text = " ".join(self.eda(TEXT)).ljust(500)
        return np.frombuffer(text.encode(), "uint8")[None], np.zeros(1)


def test_the_workers_of_fit_share_no_draws_with_each_other_or_across_epochs():
    seen = []

    class Recorder(keras.Model):
        def call(self, x):
            return x

        def train_step(self, data):
            seen.append(np.asarray(data[0]).tobytes())
            return {"loss": 0.0}

    model = Recorder()
    model.compile(run_eagerly=True)
    model.fit(Variants(EDA(SYNONYMS, seed=0)), epochs=2, verbose=0)
    assert len(set(seen)) == len(seen) == 8


def in_forks(function, *arguments):
    with multiprocessing.get_context("fork").Pool(2) as pool:
        return pool.starmap_async(function, arguments, 1).get(60)


def test_a_fork_during_another_threads_lookup_does_not_hang():
    entered, leave = threading.Event(), threading.Event()
    waiting = EDA(lambda word: (entered.set(), leave.wait(), [])[-1])
    thread = threading.Thread(target=waiting, args=["word"])
    thread.start()
    try:
        entered.wait()
        assert in_forks(variants, ("replace", "w1", 1)) == [["sw1"]]
    finally:
        leave.set()
        thread.join()


def synonyms_of(words):
    return list(map(_wordnet.WordNet(None), words))


@pytest.mark.slow
def test_wordnet_is_pickled_by_name_and_read_by_forks_at_once():
    eda = EDA(seed=0)
    eda("A big dog runs quickly.")  # Opens every file before the fork.
    assert len(pickle.dumps(eda)) < 10_000
    assert pickle.loads(pickle.dumps(eda))("A red sofa.") == eda("A red sofa.")
    with open(f"{_wordnet.SYSTEM_FOLDER}/index.noun") as index:
        words = [line.split()[0] for line in index][1000::60]
    halves = in_forks(synonyms_of, [words[:900]], [words[900:]])
    for word, found in zip(words, halves[0] + halves[1], strict=True):
        assert word.replace("_", " ") in map(str.lower, found)


@pytest.mark.slow
def test_wordnet_gives_its_own_synsets_for_any_inflection():
    # Synset 04256520 of WordNet 3.0 is {sofa, couch, lounge}.
    assert set(variants("replace", "A Sofa in it.", synonyms=None)) == {
        "A Couch in it.",
        "A Lounge in it.",
    }
    assert "cable car" in variants("replace", "cars", 200, None)


@pytest.mark.slow
def test_nltks_own_zipped_download_is_found(tmp_path):
    shutil.copytree(_wordnet.SYSTEM_FOLDER, tmp_path / "wordnet")
    shutil.make_archive(tmp_path / "corpora/wordnet", "zip", tmp_path, "wordnet")
    script = """
from keras_hidden.text import EDA, _wordnet
_wordnet.SYSTEM_FOLDER = "nowhere"
print(*sorted(set(EDA(operations=["replace"])("sofa", 30))))
"""
    assert python("-c", script, NLTK_DATA=str(tmp_path)).split() == ["couch", "lounge"]


def test_without_wordnet_the_error_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setenv("WNSEARCHDIR", str(tmp_path))
    with pytest.raises(FileNotFoundError, match="apt install wordnet-base"):
        EDA()
    monkeypatch.setitem(sys.modules, "nltk", None)
    with pytest.raises(ImportError, match=r"\[wordnet\].*wordnet-base"):
        EDA()
    assert EDA(operations=["swap", "delete"], seed=0)(TEXT) != [TEXT] * 4


@pytest.mark.parametrize("batched", [False, True])
def test_a_stream_keeps_labels_and_length_and_is_fresh_and_repeatable(batched):
    texts = [f"{i} é {TEXT}".encode() + b" \xff" for i in range(200)]
    data = tf.data.Dataset.from_tensor_slices((texts, range(200)))
    data = data.batch(64) if batched else data
    eda = EDA(seed=0, operations=["swap"])
    stream = eda.stream(data)
    assert (len(stream), stream.element_spec) == (len(data), data.element_spec)

    def epoch(stream):
        return list((stream.unbatch() if batched else stream).as_numpy_iterator())

    first = epoch(stream)
    assert all(sorted(text) == sorted(texts[label]) for text, label in first)
    assert np.mean([text == texts[i] for text, i in first]) == pytest.approx(
        0.2, abs=0.07
    )
    assert first != epoch(stream)
    assert first == epoch(eda.stream(data))


def test_lists_stream_into_text_vectorization_and_fit():
    texts, labels = ["w1 w2 w3", "w4 w5 w6"] * 8, [0, 1] * 8
    vectorize = keras.layers.TextVectorization(output_mode="multi_hot")
    vectorize.adapt(texts)
    stream = EDA(SYNONYMS).stream((texts, labels), batch_size=4, shuffle=True)
    model = keras.Sequential([keras.layers.Dense(1, "sigmoid")])
    model.compile(
        keras.optimizers.Adam(0.1), "binary_crossentropy", metrics=["accuracy"]
    )
    data = stream.map(lambda x, y: (vectorize(x), y))
    assert (
        model.fit(data, epochs=5, shuffle=False, verbose=0).history["accuracy"][-1] == 1
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: EDA({"big": "large"}), r"synonyms\['big'\]"),
        (lambda: EDA(lambda word: "large")("big"), r"synonyms\('big'\)"),
        (lambda: EDA({}, operations=[]), "operations"),
        (lambda: EDA({})(["a", None]), r"texts\[1\]=None"),
        (lambda: EDA({})(pd.Series(["a", None])), r"texts\[1\]=.*dropna"),
        (lambda: EDA({}).stream(pd.Series([None, "a"])), r"texts\[0\]=.*dropna"),
        (lambda: EDA({}).stream(([np.nan, "a"], [0, 1])), r"texts\[0\]=nan"),
        (lambda: EDA({}).stream(np.array(["a", None])), r"texts\[1\]=None"),
        (lambda: EDA({}).stream([]), "empty"),
        (lambda: EDA({})(pd.DataFrame({"text": ["a"]})), "one column"),
        (lambda: EDA({})("a", 10**12), "from 1 to 100000"),
        (lambda: EDA({})(["a"] * 10**4, 10**5), "at most 100,000,000"),
        (lambda: EDA({}, protect="not"), "protect='not'"),
        (lambda: EDA({})(b"bytes"), "a string or a list"),
        (lambda: EDA({}).stream(np.zeros((4, 3))), "before `TextVectorization`"),
        (lambda: EDA({}).stream((["a", "b"], [1])), "one length"),
    ],
)
def test_bad_input_is_refused_by_name(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize(("word", "protected"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_a_protected_word_is_found_however_its_accent_is_stored(word, protected):
    word, protected = (unicodedata.normalize(f, "café") for f in (word, protected))
    eda = EDA(alpha=0.9, operations=["delete"], protect=[protected], seed=0)
    assert all(word in text for text in eda(f"the {word} is good", variants=8))
