"""Replaces one file at a time, and words the errors of all stored files."""

import contextlib
import errno
import os
import pathlib
import shutil
import uuid
from collections.abc import Iterator

PARTIAL = ".partial"

_READ_ONLY = (errno.EACCES, errno.EPERM, errno.EROFS)
_CURES = {
    **dict.fromkeys(
        (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO),
        "Make room on the disk and run again; what was stored before is kept",
    ),
    **dict.fromkeys(
        _READ_ONLY,
        "Make the folder and its files readable and writable, or use a copy that is",
    ),
    **dict.fromkeys(
        (errno.EEXIST, errno.ENOTDIR),
        "A file stands where a folder is needed; move it, or choose another path",
    ),
    errno.EISDIR: "A folder stands where a file is needed; choose another path",
    errno.ENOENT: "Make its folder first",
}


def is_read_only(error: OSError) -> bool:
    return error.errno in _READ_ONLY


def damaged(path: str | os.PathLike, reason: object) -> ValueError:
    """Builds the error for a stored file that its owner can make again."""
    return ValueError(
        f"{path} is damaged: {reason}. Delete it and run again; what depends on it is "
        "then computed again."
    )


@contextlib.contextmanager
def explained(path: str | os.PathLike) -> Iterator[None]:
    """Has an error of the system name this path, and what to do about it."""
    try:
        yield
    except OSError as error:
        cure = _CURES.get(error.errno or 0)
        message = f"{error.strerror}. {cure}" if cure else error.strerror
        raise OSError(error.errno, message, os.fspath(path)) from None


def write(path: str | os.PathLike, content: str | bytes, *, sync: bool = True) -> None:
    """Replaces a file, or on any failure leaves the old one.

    Of several writers at once, the last wins. `sync` also guards against a loss of
    power. A reader with a checksum needs none.
    """
    path = pathlib.Path(path)
    content = content.encode() if isinstance(content, str) else content
    with explained(path):
        if path.exists() and not path.is_file():
            path.write_bytes(content)  # A pipe or a device must stay what it is.
        else:
            _replace(path.resolve(), content, sync)


def _replace(path: pathlib.Path, content: bytes, sync: bool) -> None:
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        with partial.open("xb") as file:
            with contextlib.suppress(FileNotFoundError):
                # Renaming alone would also replace a file that is write-protected.
                os.close(os.open(path, os.O_WRONLY))
                shutil.copymode(path, partial)
            file.write(content)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
