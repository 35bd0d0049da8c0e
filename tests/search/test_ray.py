"""The manual's recipe for a cluster, with a head and a second node on this machine."""

import json
import os
import pathlib
import shlex
import subprocess
import sys
import tempfile
import time

import pytest

import keras_hidden as kh
from tests.search.test_running import DATA, build_model, unbroken
from tests.support import ROOT, free_ports, python

pytestmark = pytest.mark.slow

# Loopback addresses. For 127.0.0.1, a joining node would put in the network card's.
HEAD, OTHER = "127.0.0.2", "127.0.0.3"


@pytest.fixture
def cluster():
    """Gives the environment of a driver, and the processes of the two nodes."""
    lines = (ROOT / "docs/search.md").read_text().splitlines()
    token, head, other = (
        shlex.split(line, comments=True)[1:] for line in lines if line[:4] == "ray "
    )
    (port,), ray = free_ports(1), pathlib.Path(sys.executable).with_name("ray")
    # The paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        # Without this file, Ray asks the clouds' metadata servers where it is running.
        (pathlib.Path(home) / "ray_bootstrap_config.yaml").write_text("{}")
        settings = {
            "HOME": home,
            "RAY_TMPDIR": home,
            "PYTHONPATH": str(ROOT),
            "RAY_USAGE_STATS_ENABLED": "0",
            # `ray start` would still report that they are off.
            "RAY_USAGE_STATS_REPORT_URL": "nowhere",
            # With this, Ray takes the loopback address, and looks for no other.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        options = {"env": os.environ | settings, "stdout": subprocess.DEVNULL}
        subprocess.run([ray, *token], check=True, **options)
        common = ["--block", "--num-cpus=1", "--object-store-memory=100000000"]
        head = [word.replace("6379", str(port)) for word in head]
        head += [f"--node-ip-address={HEAD}", "--include-dashboard=false"]
        other = [word.replace("FIRST_HOST:6379", f"{HEAD}:{port}") for word in other]
        other += [f"--node-ip-address={OTHER}"]
        nodes = [subprocess.Popen([ray, *head, *common], **options)]
        try:
            deadline = time.monotonic() + 120
            while not (pathlib.Path(home) / "ray/ray_current_cluster").exists():
                assert nodes[0].poll() is None and time.monotonic() < deadline
                time.sleep(0.2)
            options["env"]["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"
            nodes.append(subprocess.Popen([ray, *other, *common], **options))
            yield settings | {"RAY_ADDRESS": "auto"}, nodes
        finally:
            for node in reversed(nodes):
                node.terminate()
                node.wait(60)


def compared(build=build_model, **options):
    techniques = {"flip": kh.augment.RandomFlip(), "same": lambda model: model}
    options |= {"epochs": 1, "seeds": 2, "seed": 0, "verbose": 0}
    result = kh.compare(build, DATA, techniques, **options)
    return [one.scores for one in result.values()]


DRIVER = """
import json, os, pathlib, signal, sys, time
import keras, ray, tensorflow as tf
from tests.search.test_ray import compared
from tests.search.test_running import build_model, search

cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(
    cpu, [tf.config.LogicalDeviceConfiguration()] * 2
)
folder, second_node, driver = pathlib.Path(sys.argv[1]), int(sys.argv[2]), os.getpid()
ray.init()
deadline = time.monotonic() + 90
while len(ray.nodes()) < 2:
    assert time.monotonic() < deadline, "The second node did not join."
    time.sleep(0.2)
own_node, devices = ray.get_runtime_context().get_node_id(), set()

def build():
    model = build_model()
    if os.getpid() == driver:
        devices.add(model.weights[0].value.device[-5:])
    else:
        (folder / str(os.getpid())).touch()
    return model

def build_and_lose_a_node():
    if ray.get_runtime_context().get_node_id() != own_node:
        (folder / "lost").touch()
        os.kill(second_node, signal.SIGTERM)
        time.sleep(600)
    while os.getpid() != driver and not (folder / "lost").exists():
        time.sleep(0.2)
    return build_model()

def is_alive(pid):
    stat = pathlib.Path(f"/proc/{pid}/stat")
    return stat.exists() and stat.read_text().split()[2] != "Z"

with tf.device("CPU:1"):  # It stands for a GPU.
    result = search("population_based_augment", build, ray=True)
workers = os.listdir(folder)
scores = compared(build_and_lose_a_node, ray={"max_retries": 1})
print(json.dumps({
    "accuracies": [trial.accuracy for trial in result.history],
    "scores": str(scores),
    "devices": sorted(devices),
    "workers alive": list(map(is_alive, workers)),
}))
"""


def test_a_cluster_gives_the_result_of_one_process_even_if_a_node_dies(
    cluster, tmp_path
):
    environment, nodes = cluster
    output = python("-c", DRIVER, tmp_path, nodes[1].pid, timeout=400, **environment)
    (found,) = (json.loads(x) for x in output.splitlines() if x.startswith('{"acc'))
    local = unbroken("population_based_augment")
    assert found == {
        "accuracies": [trial.accuracy for trial in local.history],
        "scores": str(compared()),
        "devices": ["CPU:0"],
        "workers alive": [False, False],
    }
    assert (tmp_path / "lost").exists()
