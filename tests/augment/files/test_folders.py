"""Folders as people have them, damaged files, labels and splits."""

import os
import unicodedata

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image

from keras_hidden import augment as A
from tests.augment.files.making import (
    encoded,
    files_of,
    joined,
    numbered,
    numbers_of,
    photo,
    save,
)
from tests.support import pixels


def read(folder, **options):
    return A.ImageFiles.from_directory(folder, verbose=0, **options)


@pytest.mark.filterwarnings("error")
def test_every_image_of_an_untidy_folder_is_found_with_its_class(tmp_path):
    accented = unicodedata.normalize("NFD", "é té")
    names = [
        *("cat/.hidden.png", "cat/A B.JPG", "cat/no ending", "cat/2019/deep/x.TIFF"),
        *("zebra/a.webp", f"{accented}/ñ [1].Jpeg"),
    ]
    for number, name in enumerate(names):
        options = {} if "." in name else {"format": "PNG"}
        save(
            tmp_path / "set" / name,
            np.full((9, 9 + number), 10 * number, "uint8"),
            **options,
        )
    junk = [
        "LICENSE.txt",
        ".DS_Store",
        "cat/._A B.JPG",
        "cat/Thumbs.db",
        "cat/a.pdf",
        "cat/a.h5",
        "__MACOSX/cat/._a.jpg",
        ".git/HEAD",
    ]
    for name in junk:
        (tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "set" / name).write_bytes(b"BMW,model,year")
    save(tmp_path / "elsewhere/z.png", np.full((5, 5), 60, "uint8"))
    (tmp_path / "set" / accented / "link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "set/cat/2019/up").symlink_to(tmp_path / "set")

    files = read(tmp_path / "set")
    assert files.class_names == ["cat", "zebra", "é té"]
    images, labels = joined(A.Resize(4).stream(files))
    assert numbers_of(images) == list(range(7))
    assert labels.tolist() == files.labels.tolist() == [0, 0, 0, 0, 1, 2, 2]
    assert files.paths[:6] == [str(tmp_path / "set" / name) for name in names]


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("loose.png", "1 image.*no class folder.*loose.png"),
        ("train/.ipynb_checkpoints/copy.png", "1 image.*hidden.*copy.png"),
        ("val/a.png", "look like parts of a data set"),
    ],
)
def test_images_that_are_left_out_and_splits_taken_for_classes_warn(
    tmp_path, extra, message
):
    for name in ("train/a.png", extra):
        save(tmp_path / name, pixels(4, 4))
    with pytest.warns(UserWarning, match=message):
        read(tmp_path)


def test_a_folder_without_classes_has_no_labels(tmp_path):
    numbered(tmp_path, 3)
    files = read(tmp_path)
    assert (len(files), files.labels, files.class_names) == (3, None, None)
    assert numbers_of(next(iter(A.Resize(4).stream(files)))) == [0, 1, 2]


def test_an_empty_class_is_refused_unless_class_names_fix_the_ids(tmp_path):
    numbered(tmp_path / "a", 1)
    numbered(tmp_path / "c", 2)
    (tmp_path / "b").mkdir()
    with pytest.raises(ValueError, match=f"{tmp_path / 'b'} has no image"):
        read(tmp_path)
    assert read(tmp_path, class_names=["c", "x", "b", "a"]).labels.tolist() == [0, 0, 3]
    with pytest.raises(ValueError, match="There is no image in"):
        read(tmp_path / "b")
    with pytest.raises(FileNotFoundError, match="no folder"):
        read(tmp_path / "d")


NOISE = pixels(64, 64, 3)
JPEG = encoded(NOISE, "JPEG")
# Only decoding shows these.
HIDDEN_DAMAGE = {
    "tables.jpg": JPEG[:170]
    + JPEG[170:400].replace(b"\xff\xc4\x00\xb5\x10\x00", b"\xff\xc4\x00\xb5\x10\xff")
    + JPEG[400:],
    "middle.png": (png := encoded(NOISE, "PNG"))[:200] + bytes(99) + png[299:],
    "cut.bmp": encoded(NOISE, "BMP")[:5000],
}
DAMAGE = {
    "empty.jpg": b"",
    "page.jpg": b"<html>404</html>",
    "cut.jpg": JPEG[:-300],
    "cut.gif": encoded(NOISE, "GIF")[:2000],
    "half fetched.png": png[:5000] + bytes(len(png) - 5000),
    "cut.png": png[:-300],
    "cut.webp": encoded(NOISE, "WEBP")[:-300],
    "phone.heic": b"\0\0\0\x18ftypheic" + bytes(99),
    **HIDDEN_DAMAGE,
}


@pytest.mark.parametrize("name", DAMAGE)
def test_a_damaged_file_raises_with_its_path(tmp_path, name):
    numbered(tmp_path / "a", 3, "jpg")
    (tmp_path / "a" / f"é {name}").write_bytes(DAMAGE[name])
    error = tf.errors.OpError if name in HIDDEN_DAMAGE else ValueError
    with pytest.raises(error, match=f"a/é {name}") as caught:
        list(A.RandomResizedCrop(8).stream(read(tmp_path)))
    assert "0.jpg" not in str(caught.value)


@pytest.mark.parametrize("cache", [None, True])
def test_skipped_files_are_reported_and_labels_stay_with_their_images(tmp_path, cache):
    paths, labels = [], []
    for number, (good, name) in enumerate(
        zip(numbered(tmp_path, len(DAMAGE)), DAMAGE, strict=True)
    ):
        (tmp_path / name).write_bytes(DAMAGE[name])
        paths, labels = [*paths, tmp_path / name, good], [*labels, -1, number]
    with pytest.warns(UserWarning, match=r"(?s)Left out 12 of 23.*cut.jpg.*gone.jpg"):
        files = files_of(
            [*paths, tmp_path / "gone.jpg"], [*labels, -1], on_error="skip", cache=cache
        )
    assert list(map(os.path.basename, files.skipped)) == [*DAMAGE, "gone.jpg"]
    images, labels = joined(
        A.Resize(4, seed=0).stream(files, batch_size=3, shuffle=True)
    )
    assert numbers_of(images) == labels.tolist() and sorted(labels) == list(range(11))


def test_a_class_of_nothing_but_damaged_files_is_an_error(tmp_path):
    numbered(tmp_path / "a", 1)
    numbered(tmp_path / "b", 1)[0].write_bytes(b"")
    with pytest.raises(ValueError, match="class 'b' has no readable image"):
        read(tmp_path, on_error="skip")


@pytest.mark.parametrize("ending", ["jpg", "bmp"])
@pytest.mark.parametrize("change", [os.remove, lambda path: save(path, photo(90, 90))])
def test_a_file_that_changes_after_indexing_raises_with_its_path(
    tmp_path, change, ending
):
    stream = A.RandomResizedCrop(8).stream(
        files_of(paths := numbered(tmp_path, 3, ending))
    )
    change(paths[1])
    with pytest.raises(tf.errors.OpError, match=f"1.{ending}"):
        list(stream)


def test_an_image_past_the_limit_is_refused_from_its_header(tmp_path):
    path = save(tmp_path / "map.png", Image.new("1", (14_000, 13_000)))
    with pytest.raises(ValueError, match=r"map.png is too large.*178,956,970 pixels"):
        files_of([path])


def test_sizes_that_cannot_work_are_refused_before_the_first_batch(tmp_path):
    files = files_of(numbered(tmp_path, 3))
    with pytest.raises(ValueError, match=r"0.png is \(20, 40\) and .*1.png.*`Resize`"):
        A.RandAugment().stream(files)
    with pytest.raises(ValueError, match=r"0.png.*too small"):
        A.RandomCrop(21).stream(files)


@pytest.mark.parametrize(
    ("given", "labels", "names"),
    [
        (pd.Series(["b", "a", "b"], index=[7, 3, 5]), [1, 0, 1], ["a", "b"]),
        (pd.Series(["b", "a", "b"], dtype="category"), [1, 0, 1], ["a", "b"]),
        (np.array(["b", "a", "b"]), [1, 0, 1], ["a", "b"]),
        (pd.Series([4, 0, 2], dtype="Int64"), [4, 0, 2], None),
        (
            pd.Series(["b"] * 3, dtype=pd.CategoricalDtype(["c", "b"])),
            [1] * 3,
            ["c", "b"],
        ),
        (pd.Series(list(np.eye(3))), np.eye(3).tolist(), None),
        ([0.5, 2, -1], [0.5, 2, -1], None),
        (pd.DataFrame(np.eye(3, dtype=bool)), np.eye(3).tolist(), None),
    ],
)
def test_labels_may_be_names_ids_values_or_rows(tmp_path, given, labels, names):
    files = files_of(pd.Series(map(str, numbered(tmp_path, 3))), given)
    assert (files.labels.tolist(), files.class_names) == (labels, names)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([1, 2], r"3 images, but labels has shape \(2,\)"),
        (["a", None, "b"], "entry 1"),
        (pd.Series(["a", "b", np.nan]), "entry 2"),
        ([__file__] * 3, "masks="),
        ([1, np.nan, 2], "image 1 is NaN"),
        ([[1], [1, 2], [3]], "one shape"),
    ],
)
def test_missing_or_uneven_labels_are_refused(tmp_path, labels, message):
    with pytest.raises(ValueError, match=message):
        files_of(numbered(tmp_path, 3), labels)


def test_a_split_holds_out_a_share_of_each_class_and_repeats_from_its_seed(tmp_path):
    labels = np.random.default_rng(0).permutation([0] * 5 + [1] * 15 + [2] * 5)
    files = files_of(paths := numbered(tmp_path, 25), labels)
    train, held_out = files.split(0.2, seed=1)
    assert np.bincount(held_out.labels).tolist() == [1, 3, 1]
    assert sorted(train.paths + held_out.paths) == sorted(map(str, paths))
    images, found = joined(A.Resize(4).stream(held_out))
    assert labels[numbers_of(images)].tolist() == found.tolist()
    assert files.split(0.2, seed=1)[1].paths == held_out.paths
    assert files.split(0.2, seed=2)[1].paths != held_out.paths
    with pytest.raises(ValueError, match="both sides"):
        files.split(0.01)


def test_removing_a_file_moves_hardly_any_other_across_a_split(tmp_path):
    paths = numbered(tmp_path, 25)
    before, after = (files_of(one).split(0.4)[1].paths for one in (paths, paths[1:]))
    assert len(set(after) - set(before)) <= 1


def test_class_names_give_a_part_the_ids_of_the_whole(tmp_path):
    paths, names = numbered(tmp_path, 2), ["ant", "bee", "cat"]
    files = files_of(paths, ["cat", "bee"], class_names=names)
    assert files.labels.tolist() == [2, 1]
    with pytest.raises(ValueError, match="Did you mean 'bee'"):
        files_of(paths, ["cat", "Bee"], class_names=names)
    with pytest.raises(ValueError, match="ids from 0 to 2"):
        files_of(paths, [1, 3], class_names=names)
    with pytest.raises(ValueError, match="class ids 0 to 2"):
        A.Resize(4).stream(files, class_weight={3: 2.0})


@pytest.mark.parametrize("data", ["flowers", (["a.jpg"], [0]), np.array(["a.jpg"])])
def test_paths_given_to_stream_are_pointed_to_image_files(data):
    with pytest.raises(TypeError, match=r"Use `ImageFiles\(paths"):
        A.Resize(4).stream(data)


def test_indexing_shows_its_progress(tmp_path, capsys):
    A.ImageFiles(numbered(tmp_path, 3))
    assert "3/3" in capsys.readouterr().out
