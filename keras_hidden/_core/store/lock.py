"""Gives a folder to one run at a time. The system ends the lock with its process."""

import pathlib
import sys
import threading
from typing import IO

from keras_hidden._core.store import files

NAME = ".lock"

_OPEN: set[IO[bytes]] = set()
# Keeps a fork from coming between the opening of a file and its entry above.
_OPENING = threading.RLock()


def _close_in_child() -> None:
    """A forked child shares its parent's locks, and would outlast a killed parent."""
    while _OPEN:
        _OPEN.pop().close()
    _OPENING.release()


if sys.platform == "win32":
    import msvcrt

    def _take(file: IO[bytes]) -> None:
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)

    def _give_back(file: IO[bytes]) -> None:
        msvcrt.locking(file.fileno(), msvcrt.LK_UNLCK, 1)

else:
    import fcntl
    import os

    def _take(file: IO[bytes]) -> None:
        kind = fcntl.LOCK_EX if file.writable() else fcntl.LOCK_SH
        fcntl.flock(file, kind | fcntl.LOCK_NB)

    def _give_back(file: IO[bytes]) -> None:
        fcntl.flock(file, fcntl.LOCK_UN)

    os.register_at_fork(
        before=_OPENING.acquire,
        after_in_parent=_OPENING.release,
        after_in_child=_close_in_child,
    )


class Lock:
    """Is held from its making until `release`. Runs that can only read share it.

    Attributes:
        write_error: Why the folder cannot be written to; else `None`.
    """

    def __init__(self, folder: pathlib.Path, kind: str) -> None:
        self.write_error: OSError | None = None
        with _OPENING, files.explained(folder / NAME):
            self._file = self._open(folder / NAME)
            if self._file is None:
                return
            try:
                _take(self._file)
            except (BlockingIOError, PermissionError):
                self._file.close()
                raise RuntimeError(
                    f"{folder} is in use: another process or thread holds the lock "
                    f"for its {kind}. Wait for that run to end, or stop it, and run "
                    "again; or pass another `directory`."
                ) from None
            _OPEN.add(self._file)

    def _open(self, path: pathlib.Path) -> IO[bytes] | None:
        try:
            return path.open("ab", buffering=0)
        except OSError as error:
            if not files.is_read_only(error):
                raise
            self.write_error = error
        return path.open("rb", buffering=0) if path.exists() else None

    def release(self) -> None:
        with _OPENING:
            if self._file is not None and self._file in _OPEN:
                _OPEN.remove(self._file)
                with self._file:
                    _give_back(self._file)
