"""Measures image augmentation beside whichever peers are installed.

    pip install ".[benchmarks]"
    python examples/benchmarks/augmentation.py --data flower_photos

The manual's figures are from TensorFlow's flower photographs, at
https://storage.googleapis.com/download.tensorflow.org/example_images/flower_photos.tgz
Without `--data` it takes parts of two photographs that ship with scikit-learn.

Run it on a quiet Linux or macOS machine, and compare figures within one run only.
docs/performance.md has the method and the results.
"""

import argparse
import contextlib
import functools
import importlib
import multiprocessing
import os
import pathlib
import resource
import statistics
import sys
import tempfile
import time
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from contenders import CONTENDERS, Contender
from contenders.work import PIPELINES, TECHNIQUES, WITH_TARGETS, Batches, Work
from photographs import jpeg_files, large_files, photographs

WARM_UP_SECONDS = 0.5
FEWEST_WAVES = 4


def peak_megabytes() -> float:
    status = pathlib.Path("/proc/self/status")
    if status.exists():  # On Linux, `ru_maxrss` is inherited from the parent.
        return int(status.read_text().split("VmHWM:")[1].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def settle() -> None:
    """Waits for a library's prefetching to end, or it would run in another's round."""
    before = -1.0
    while time.process_time() - before > 0.01:
        before = time.process_time()
        time.sleep(0.05)


def begin(contender: Contender, work: Work) -> tuple[Batches, float]:
    """Sets a library up, and gives the seconds until its first batch."""
    start = time.perf_counter()
    batches = contender.prepare(work)
    first = next(batches())
    seconds = time.perf_counter() - start
    if isinstance(first, dict):
        first = max(first.values(), key=lambda part: len(part.shape))
    shape = np.shape(first[0] if isinstance(first, tuple) else first)
    assert work.batch_size == (shape[0] * shape[1] if len(shape) == 5 else shape[0])
    return batches, seconds


def one_round(batches: Batches, length: float, threads: int) -> tuple[float, float]:
    """Batches per second, and the seconds that a new epoch takes to start."""
    start = time.perf_counter()
    iterator = batches()
    next(iterator)
    restart_seconds = time.perf_counter() - start

    def rate(seconds: float, fewest: int) -> float:
        start, done = time.perf_counter(), 0
        while done < fewest or time.perf_counter() - start < seconds:
            next(iterator)
            done += 1
        return done / (time.perf_counter() - start)

    # This empties what was prefetched. Threads finish their batches in waves.
    rate(min(WARM_UP_SECONDS, length / 2), 2 * threads - 1)
    return rate(length, FEWEST_WAVES * threads), restart_seconds


def serve(pipe: Connection, name: str) -> None:
    """A worker. It is sent some work, and then the length of each round of it."""
    contender = CONTENDERS[name]
    modules = list(map(importlib.import_module, contender.modules))
    threads = cpu_count() if contender.threaded else 1
    while order := pipe.recv():
        if isinstance(order, Work):
            work, (batches, seconds) = order, begin(contender, order)
            answer = seconds, modules[0].__version__
        else:
            rate, restart_seconds = one_round(batches, order, threads)
            answer = rate * work.batch_size, restart_seconds, peak_megabytes()
        settle()
        pipe.send(answer)


class Workers(contextlib.ExitStack):
    """Each library's processes, started when they are first needed."""

    def __init__(self) -> None:
        super().__init__()
        self._pipes: dict[str, list[Connection]] = {}

    def pipes(self, name: str) -> list[Connection]:
        context = multiprocessing.get_context("spawn")
        pipes = self._pipes.setdefault(name, [])
        while len(pipes) < (1 if CONTENDERS[name].threaded else cpu_count()):
            ours, theirs = context.Pipe()
            process = context.Process(target=serve, args=(theirs, name))
            process.start()
            theirs.close()
            self.callback(process.join)
            self.callback(process.kill)
            pipes.append(ours)
        return pipes


def usual_batch_size(size: int) -> int:
    return 128 if size <= 64 else 32


def cpu_count() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()


def measure(
    workers: Workers, names: list[str], work: Work, options: argparse.Namespace
) -> dict[str, dict[str, Any]]:
    """Lets the libraries take turns, so that a slow minute hits them all."""
    first, rounds = {}, {name: [] for name in names}
    for name in names:
        for pipe in workers.pipes(name):
            pipe.send(work)
            first[name] = pipe.recv()
    for _ in range(options.rounds):
        for name in names:
            for pipe in workers.pipes(name):
                pipe.send(options.seconds)
            rounds[name].append(np.array([one.recv() for one in workers.pipes(name)]))
    results = {}
    for name in names:
        rates = [processes[:, 0].sum() for processes in rounds[name]]
        results[name] = {
            "rate": statistics.median(rates),
            "slowest": min(rates),
            "fastest": max(rates),
            "first": first[name][0],
            "version": first[name][1],
            "restart": statistics.median(w[:, 1].max() for w in rounds[name]),
            "memory": rounds[name][-1][:, 2].sum(),
        }
    return results


def report(title: str, results: dict[str, dict[str, Any]]) -> None:
    print(f"\n{title}\n")
    print(
        "| Library | Version | Images/s | Range | First batch, s | New epoch, s | MB |"
    )
    print("|---|---|--:|--:|--:|--:|--:|")
    for name, r in results.items():
        print(
            f"| {name} | {r['version']} | {r['rate']:,.0f} "
            f"| {r['slowest']:,.0f} to {r['fastest']:,.0f} "
            f"| {r['first']:.2f} | {r['restart']:.3f} | {r['memory']:,.0f} |"
        )
    peers = {name: r["rate"] for name, r in results.items() if name != "keras_hidden"}
    if peers and "keras_hidden" in results:
        best = max(peers, key=peers.get)
        ratio = results["keras_hidden"]["rate"] / peers[best]
        print(
            f"\nkeras_hidden is {ratio:.2f} times as fast as {best}, the fastest peer."
        )
    sys.stdout.flush()


def memory_course(images: np.ndarray, batches: int) -> dict[str, float]:
    """Peak megabytes along one long pass over a whole pipeline, then over new ones."""
    import tensorflow as tf

    from keras_hidden import augment

    members = [augment.RandomAffine(30), augment.AugMix(), augment.RandomErasing()]
    layer = augment.Compose([*members, augment.CutMix(num_classes=10)])
    data = tf.data.Dataset.from_tensor_slices((images, np.arange(len(images)) % 10))
    stream, course = layer.stream(data.batch(32).repeat()), {}
    for done, _ in enumerate(stream.take(batches), start=1):
        if done in (batches // 10, batches):
            course[f"{done:,} batches"] = peak_megabytes()
    for done in range(1, 21):
        list(stream.take(5))
        if done in (2, 20):
            course[f"{done} new iterators"] = peak_megabytes()
    return course


def parse(parser: argparse.ArgumentParser) -> argparse.Namespace:
    options = parser.parse_args()
    if options.rounds < 1 or not options.seconds > 0:
        parser.error("--rounds and --seconds must be above 0")
    return options


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--data", type=pathlib.Path, help="a folder of JPEG photographs")
    add("--sizes", type=int, nargs="+", default=[32, 224])
    add("--techniques", nargs="*", choices=TECHNIQUES, default=TECHNIQUES)
    add("--libraries", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    add("--rounds", type=int, default=5)
    add("--seconds", type=float, default=3.0, help="the length of a round")
    add("--memory-batches", type=int, default=2000, help="0 leaves out the memory run")
    options = parse(parser)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

    installed = [name for name in options.libraries if CONTENDERS[name].installed]
    if missing := [name for name in options.libraries if name not in installed]:
        print("Not installed:", ", ".join(missing))
    print(f"{cpu_count()} cores")
    scratch = tempfile.TemporaryDirectory()

    @functools.cache
    def files_for(technique: str) -> list[str]:
        if technique not in (*PIPELINES, *WITH_TARGETS):
            return []
        files = jpeg_files(options.data, pathlib.Path(scratch.name))
        if technique == "LargePipeline":
            return large_files(files, pathlib.Path(scratch.name))
        return files

    for size in options.sizes:
        images = photographs(options.data, size, 256)
        with Workers() as shared:
            for technique in options.techniques:
                names = [n for n in installed if technique in CONTENDERS[n].techniques]
                files = files_for(technique)
                work = Work(technique, images, usual_batch_size(size), files)
                # Pipelines get new processes, which show their start and their memory.
                with Workers() as own:
                    results = measure(own if files else shared, names, work, options)
                report(f"{technique}, {size} px", results)
        if options.memory_batches:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                course = pool.apply(memory_course, (images, options.memory_batches))
            parts = (f"{peak:,.0f} after {when}" for when, peak in course.items())
            print(f"\nPeak MB of a whole pipeline, {size} px:", ", ".join(parts))


if __name__ == "__main__":
    main()
