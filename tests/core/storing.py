"""What befalls stored work: kills, full disks, and folders that are read-only."""

import contextlib
import errno
import itertools
import multiprocessing
import os
import pathlib
import resource
import signal
import tempfile

from keras_hidden._core.store import lock

# The children run no TensorFlow, so they can be forks.
FORK = multiprocessing.get_context("fork")


def exit_codes(*functions):
    """Runs each in a process of its own, all at once."""
    processes = [FORK.Process(target=function) for function in functions]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return [process.exitcode for process in processes]


def die(*arguments):
    os.kill(os.getpid(), signal.SIGKILL)


@contextlib.contextmanager
def room_for(size):
    """The system refuses to let a file grow past this many bytes."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def fail_to_sync(monkeypatch, after):
    """The disk is full after this many files."""
    calls = itertools.count()

    def sync(descriptor):
        if next(calls) >= after:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", sync)


def read_only(monkeypatch):
    """For work that needs TensorFlow, and so cannot run as `check_as_reader` does."""

    def refuse(self, path):
        self.write_error = OSError(errno.EROFS, os.strerror(errno.EROFS))

    monkeypatch.setattr(lock.Lock, "_open", refuse)


def check_as_reader(fill, check):
    """Fills a folder, and checks it in a process that may only read it."""

    def as_reader():
        if os.getuid() == 0:
            os.setuid(65534)  # Modes do not bind root.
        check(folder)

    with tempfile.TemporaryDirectory() as name:
        fill(folder := pathlib.Path(name))
        for path in (folder, *folder.rglob("*")):
            # Even setting the same mode would count as a change of an image.
            if path.stat().st_mode % 0o1000 != 0o555:
                path.chmod(0o555)
        assert exit_codes(as_reader) == [0]
