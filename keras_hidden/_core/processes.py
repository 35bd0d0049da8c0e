"""Knows whether this is a data loader's worker process, and what can run in it."""

import multiprocessing
import os

from keras_hidden._core import compat

_forked_from_running_backend = False


def _note_fork() -> None:
    global _forked_from_running_backend
    _forked_from_running_backend = compat.backend_has_threads()


if hasattr(os, "register_at_fork"):  # Windows cannot fork.
    os.register_at_fork(after_in_child=_note_fork)


def refuse_forked() -> None:
    """Raises where the backend would wait for ever for threads that the fork lost."""
    if _forked_from_running_backend:
        raise RuntimeError(
            "An augmentation cannot run in a forked process: Keras's backend had "
            "started before the fork, and would hang. Let the workers only load, and "
            "augment with `layer.stream(loader)`. Or use threads, with "
            "`use_multiprocessing=False`, or start the processes with "
            "`multiprocessing.set_start_method('spawn')`."
        )


def worker_id(made_in: int) -> int | None:
    """This process's id, if it is a pool's worker with a copy made in another."""
    is_copy = os.getpid() != made_in
    return os.getpid() if is_copy and multiprocessing.current_process().daemon else None
