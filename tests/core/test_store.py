"""A failed write leaves the old file, and nothing else."""

import errno
import os

import pytest

import keras_hidden as kh


def test_a_full_disk_leaves_the_old_policy_and_names_it(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    path, old = tmp_path / "policy.json", kh.augment.Policy.published("svhn")
    old.save(path)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*policy\.json"):
        kh.augment.Policy.published("cifar10").save(path)
    assert kh.augment.Policy.load(path) == old
    assert os.listdir(tmp_path) == ["policy.json"]
