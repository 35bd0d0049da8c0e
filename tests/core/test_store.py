"""Files are whole or absent, and a directory serves one run at a time."""

import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
from keras import layers

import keras_hidden as kh
from keras_hidden._core.store import Store, model_settings, repeatable
from tests.core.storing import FORK, check_as_reader, die, exit_codes, room_for

Policy = kh.augment.Policy
OLD, NEW = Policy.published("svhn"), Policy.published("cifar10")


def opened(folder):
    return Store(folder, "work", r"part-\d\.(json|npz)")


def fill(folder):
    with opened(folder) as store:
        store.claim({"rate": 1}, 1, key=7)
        store.write("part-0.json", {"score": 3})


def test_a_full_disk_or_a_kill_leaves_the_old_policy(tmp_path):
    def killed():
        os.fsync = die
        NEW.save(path)

    OLD.save(path := tmp_path / "policy.json")
    with pytest.raises(OSError, match=r"Make room.*policy\.json"), room_for(100):
        NEW.save(path)
    assert os.listdir(tmp_path) == ["policy.json"]
    assert exit_codes(killed) == [-signal.SIGKILL]
    assert Policy.load(path) == OLD
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ValueError, match=r"policy\.json"):
        Policy.load(path)


def test_processes_that_save_one_policy_never_read_a_mixture(tmp_path):
    def save(policy, path=tmp_path / "policy.json"):
        for _ in range(20):
            policy.save(path)
            assert Policy.load(path) in (OLD, NEW)

    assert exit_codes(lambda: save(OLD), lambda: save(NEW)) == [0, 0]


def test_saving_keeps_links_modes_and_pipes(tmp_path):
    path, link, pipe = (tmp_path / name for name in ("policy", "link", "pipe"))
    path.touch(0o600)
    link.symlink_to(path)
    NEW.save(link)
    assert Policy.load(path) == NEW and path.stat().st_mode % 0o1000 == 0o600
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        NEW.save(pipe)
        assert Policy.from_json(reader.read()) == NEW


def test_a_second_thread_is_told_that_the_directory_is_in_use(tmp_path):
    with opened(tmp_path), ThreadPoolExecutor() as pool:
        error = pool.submit(fill, tmp_path).exception()
    assert f"{tmp_path} is in use" in str(error)
    fill(tmp_path)


def test_a_killed_holder_blocks_nobody_although_its_child_lives_on(tmp_path):
    ours, theirs = FORK.Pipe()

    def hold():
        with opened(tmp_path):
            (tmp_path / ".1.partial").touch()
            ours.close()
            if os.fork() == 0:
                theirs.send("forked")
            theirs.poll(60)
            os._exit(0)

    (holder := FORK.Process(target=hold)).start()
    with ours, theirs:
        ours.recv()
        with pytest.raises(RuntimeError, match="is in use"):
            fill(tmp_path)
        holder.kill()
        holder.join()
        fill(tmp_path)
    assert not list(tmp_path.glob("*.partial"))


def test_arrays_of_any_dtype_come_back_and_damage_is_named(tmp_path):
    dtypes = ["bfloat16", "float8_e4m3fn", "float8_e5m2", "int4", "int8", "bool", "f8"]
    arrays = [np.arange(6).reshape(2, 3).T.astype(dtype) for dtype in dtypes]
    arrays += [np.array(1.5, "bfloat16"), np.array([b"a\0", b""], object), np.ones(0)]
    path = tmp_path / "part-0.npz"
    with opened(tmp_path) as store:
        assert store.read_arrays(path.name, arrays) is None
        store.write_arrays(path.name, arrays)
        for read, array in zip(
            store.read_arrays(path.name, arrays), arrays, strict=True
        ):
            assert (read.dtype, read.tolist()) == (array.dtype, array.tolist())
        whole = path.read_bytes()
        for content, like in [(whole, arrays[1:]), (whole[:-9], arrays), (b"", arrays)]:
            path.write_bytes(content)
            with pytest.raises(ValueError, match=f"{path} is damaged"):
                store.read_arrays(path.name, like)
        np.savez(path, arrays[0])  # As the first release wrote bfloat16.
        assert (
            store.read_arrays(path.name, arrays[:1])[0].tolist() == arrays[0].tolist()
        )


def test_deleting_a_damaged_manifest_loses_nothing(tmp_path):
    fill(tmp_path)
    manifest = tmp_path / "work.json"
    with opened(tmp_path) as store:
        for text in ("", "[]", '{"format_version": 1}'):
            manifest.write_text(text)
            with pytest.raises(ValueError, match=f"{manifest} is damaged.*Delete it"):
                store.claim({"rate": 1}, 1, key=8)
        manifest.unlink()
        with pytest.raises(ValueError, match="its rate is 1, and this one's is 2"):
            store.claim({"rate": 2}, 1, key=8)
        assert store.claim({"rate": 1}, 1, key=8)["key"] == 7
        assert store.read("part-0.json") == {"score": 3}

        manifest.unlink()
        (tmp_path / ".work.json").unlink()
        with pytest.warns(UserWarning, match="starts again"):
            assert store.claim({"rate": 2}, 1, key=8)["key"] == 8
        assert store.read("part-0.json") is None
    assert len(list(tmp_path.glob("old-*/part-0.json"))) == 1


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "notes").touch()
    with pytest.raises(ValueError, match="holds 'notes', but no work"):
        opened(tmp_path)
    with pytest.raises(OSError, match=r"where a folder is needed.*notes"):
        opened(tmp_path / "notes")
    assert os.listdir(tmp_path) == ["notes"]


def test_a_read_only_directory_is_read_by_several_at_once():
    def check(folder):
        with opened(folder) as store, opened(folder):
            assert store.claim({"rate": 1}, 1, key=8)["key"] == 7
            assert store.read("part-0.json") == {"score": 3}
            with pytest.raises(PermissionError, match=f"writable.*{folder}"):
                store.write("part-1.json", {})

    check_as_reader(fill, check)


def test_seeding_is_for_one_thread_alone():
    def draw():
        drawn.append((random.random(), np.random.rand()))

    drawn = []
    with repeatable.seeded(5):
        draw()
        (other := threading.Thread(target=draw)).start()
        other.join()
    draw()
    five = random.Random(5), np.random.RandomState(5)
    zero = random.Random(0), np.random.RandomState(0)
    assert drawn == [(one.random(), two.rand()) for one, two in (five, zero, zero)]


class Scale(keras.Layer):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def call(self, x):
        return x * self.factor


def settings(
    activation="relu",
    penalty=0.1,
    dtype=None,
    power=2,
    factor=1.0,
    shift=1.0,
    skips=True,
    mean=0.0,
    smoothing=0.0,
    loss_weights=None,
    beta=0.9,
    steps=10,
):
    inputs = keras.Input((2,))
    x = layers.Normalization(mean=mean, variance=1.0)(inputs)
    regularizer = keras.regularizers.L2(penalty)
    y = layers.Dense(2, activation, kernel_regularizer=regularizer, dtype=dtype)(x)
    y = layers.Dropout(0.5, seed=random.getrandbits(16))(y)
    z = layers.Lambda(lambda x: x**power, (2,))(Scale(factor)(y)) + shift
    model = keras.Model(inputs, layers.Add()([z, x if skips else y]))
    schedule = keras.optimizers.schedules.CosineDecay(0.1, steps)
    loss = keras.losses.BinaryCrossentropy(label_smoothing=smoothing)
    model.compile(keras.optimizers.Adam(schedule, beta), loss, loss_weights)
    return model_settings.of_model(model)


def test_a_model_is_known_by_its_settings_and_not_by_names_or_seeds():
    usual = settings()
    assert settings() == usual
    changes = {"activation": "tanh", "penalty": 0.2, "dtype": "mixed_float16"}
    changes |= {"power": 3, "factor": 2.0, "shift": 2.0, "skips": False, "mean": 1.0}
    changes |= {"smoothing": 0.1, "loss_weights": 2.0, "beta": 0.5, "steps": 20}
    assert [
        name for name in changes if settings(**{name: changes[name]}) == usual
    ] == []
