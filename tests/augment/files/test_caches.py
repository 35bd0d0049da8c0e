"""A cache gives the pixels of the files as they are now, or nothing."""

import copy
import os
import pickle
import signal

import numpy as np
import pytest

from keras_hidden import augment as A
from keras_hidden.augment._engine._files import _pillow
from tests.augment.files.making import files_of, numbered, numbers_of, photo, save
from tests.core.storing import check_as_reader, die, exit_codes, room_for


def numbers(files):
    return numbers_of(np.concatenate(list(A.Resize(4).stream(files))))


@pytest.fixture
def decoded(monkeypatch):
    """The names of the files that get decoded."""
    names, decode = [], _pillow.decode

    def recording(file, *arguments):
        names.append(os.path.basename(file.name))
        return decode(file, *arguments)

    monkeypatch.setattr(_pillow, "decode", recording)
    return names


def test_a_recipe_gives_the_same_batches_with_either_cache_and_without(tmp_path):
    paths = [save(tmp_path / f"{n}.jpg", photo(40 + n, 60 - n, n)) for n in range(7)]
    recipe = A.Compose([A.RandomResizedCrop(32), A.RandAugment()], seed=0)
    plain, *cached = (
        np.concatenate(list(recipe.stream(files, batch_size=3, shuffle=True).repeat(2)))
        for files in (
            files_of(paths, cache=one) for one in (None, True, tmp_path / "c")
        )
    )
    np.testing.assert_array_equal(cached, [plain, plain])


@pytest.mark.parametrize("length", [10, 23 * 37 * 3])
def test_only_changed_sources_and_damaged_entries_are_decoded_again(
    tmp_path, decoded, length
):
    paths, cache = numbered(tmp_path, 4, "bmp"), tmp_path / "cache"
    files_of(paths, cache=cache)
    decoded.clear()
    assert numbers(files_of(paths, cache=cache)) == [0, 1, 2, 3] and not decoded

    # The same length, and the time put back, as a copying program does.
    before = paths[1].stat()
    save(paths[1], np.full((21, 39, 3), 90, "uint8"))
    os.utime(paths[1], ns=(before.st_atime_ns, before.st_mtime_ns))
    (entry,) = (one for one in cache.iterdir() if one.read_bytes()[0] == 30)
    entry.write_bytes(bytes(length))
    assert numbers(files_of(paths, cache=cache)) == [0, 9, 2, 3]
    assert sorted(decoded) == ["1.bmp", "3.bmp"] and len(list(cache.iterdir())) == 4


def test_other_settings_have_their_own_entries(tmp_path):
    paths, cache = [save(tmp_path / "a.png", photo(30, 30))], tmp_path / "cache"
    for channels, side in ((3, 30), (1, 30), (3, 10), (3, 30)):
        files = files_of(paths, cache=cache, channels=channels, max_side=side)
        assert next(iter(A.RandomFlip().stream(files))).shape == (
            1,
            side,
            side,
            channels,
        )


def test_a_build_that_fails_leaves_only_whole_entries_and_goes_on(
    tmp_path, decoded, monkeypatch
):
    paths, cache, replace = numbered(tmp_path, 4), tmp_path / "cache", os.replace

    def full_disk(source, target):
        if os.path.getsize(source) == 22 * 38 * 3:
            raise OSError(28, "No space left on device")
        replace(source, target)

    with (
        monkeypatch.context() as patch,
        pytest.raises(OSError, match=r"No space.*cache"),
    ):
        patch.setattr(os, "replace", full_disk)
        files_of(paths, cache=cache, on_error="skip")
    assert {entry.suffix for entry in cache.iterdir()} == {".pixels"}
    decoded.clear()
    assert numbers(files_of(paths, cache=cache)) == [0, 1, 2, 3]
    assert "2.png" in decoded and "0.png" not in decoded


def test_a_cache_outlives_a_kill_and_a_full_disk_and_is_shared(tmp_path, decoded):
    def build():
        return files_of(paths, cache=tmp_path / "cache")

    def killed():
        os.replace = die
        build()

    paths = numbered(tmp_path, 8)
    assert exit_codes(killed) == [-signal.SIGKILL]
    with pytest.raises(OSError, match=r"Make room.*\.pixels"), room_for(100):
        build()
    assert exit_codes(build, build) == [0, 0]
    decoded.clear()
    assert numbers(build()) == list(range(8)) and not decoded


def test_a_read_only_cache_is_read(decoded):
    def build(folder):
        files_of(sorted(folder.glob("*.png")), cache=folder / "cache")

    def fill(folder):
        for path in numbered(folder, 2):
            path.chmod(0o555)
        build(folder)
        decoded.clear()

    def check(folder):
        build(folder)
        assert not decoded

    check_as_reader(fill, check)


def test_a_source_that_changes_or_a_cache_that_goes_is_not_trusted(tmp_path):
    paths = numbered(tmp_path, 2)
    in_memory, on_disk = (files_of(paths, cache=one) for one in (True, tmp_path / "c"))
    next((tmp_path / "c").iterdir()).unlink()
    with pytest.raises(ValueError, match=r"has lost .*\.pixels"):
        numbers(on_disk)
    save(paths[1], photo(9, 9))
    with pytest.raises(ValueError, match=r"1\.png has changed"):
        numbers(in_memory)


def test_a_cache_among_the_class_folders_is_no_class(tmp_path):
    numbered(tmp_path / "a", 2)
    for _ in range(2):
        files = A.ImageFiles.from_directory(
            tmp_path, cache=tmp_path / "cache", verbose=0
        )
        assert files.class_names == ["a"]


def test_a_cache_larger_than_the_memory_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sysconf", lambda name: 10)
    with pytest.raises(ValueError, match="max_side"):
        files_of(numbered(tmp_path, 2), cache=True)


@pytest.mark.parametrize("cache", [None, True])
def test_files_copy_and_pickle(tmp_path, cache):
    files = files_of(numbered(tmp_path, 3), cache=cache)
    for other in (copy.deepcopy(files), pickle.loads(pickle.dumps(files))):
        assert numbers(other) == [0, 1, 2]
