"""Trains a graph network on MUTAG with GraphNorm, batch normalization and neither.

    python examples/experiments/graph_norm_mutag.py --data MUTAG

MUTAG has 188 molecules, labelled by whether they are mutagenic (Debnath et al., 1991).
Unpack https://www.chrsmrrs.com/graphkerneldatasets/MUTAG.zip, and give the folder.
An .npz file works too, with the zero-based arrays `edges` (each in both directions),
`node_graph`, `node_labels` and `graph_labels`. docs/evidence.md has the results.
"""

import argparse
import pathlib
from collections.abc import Callable

import keras
import numpy as np
from keras import layers, ops

import keras_hidden as kh

NORMALIZATIONS = {
    "None": None,
    "BatchNormalization": lambda: layers.BatchNormalization(momentum=0.9),
    "GraphNorm": kh.layers.GraphNorm,
}


def read(path: pathlib.Path) -> list[np.ndarray]:
    """The edges, each node's graph and label, and each graph's label."""
    if path.is_file():
        names = ("edges", "node_graph", "node_labels", "graph_labels")
        with np.load(path) as arrays:
            return [arrays[name] for name in names]
    edges, graphs, atoms, labels = (
        np.loadtxt(path / f"MUTAG_{name}.txt", int, delimiter=",")
        for name in ("A", "graph_indicator", "node_labels", "graph_labels")
    )
    return [edges - 1, graphs - 1, atoms, labels > 0]


def padded(edges: np.ndarray, graphs: np.ndarray, atoms: np.ndarray) -> tuple:
    """One-hot atoms, adjacency matrices with self-loops, and the mask of real nodes."""
    sizes = np.bincount(graphs)
    places = np.zeros_like(graphs)
    places[np.argsort(graphs, kind="stable")] = np.concatenate([*map(np.arange, sizes)])
    shape = (len(sizes), sizes.max())
    features = np.zeros((*shape, atoms.max() + 1), "float32")
    features[graphs, places, atoms] = 1
    adjacency = np.zeros((*shape, sizes.max()), "float32")
    adjacency[graphs, places, places] = 1
    adjacency[graphs[edges[:, 0]], *places[edges.T]] = 1
    return features, adjacency, features.any(axis=-1)


def network(normalization: str, x: tuple, options: argparse.Namespace) -> keras.Model:
    """A graph isomorphism network, which sums over neighbours and then over nodes."""
    inputs = tuple(keras.Input(part.shape[1:], dtype=part.dtype.name) for part in x)
    nodes, adjacency, mask = inputs
    for _ in range(options.depth):
        nodes = ops.matmul(adjacency, nodes)
        for _ in range(2):
            nodes = layers.Dense(options.width)(nodes)
            if make := NORMALIZATIONS[normalization]:
                nodes = make()(nodes, mask=mask)
            nodes = layers.ReLU()(nodes)
    pooled = ops.sum(nodes * ops.cast(mask[..., None], nodes.dtype), axis=1)
    model = keras.Model(inputs, layers.Dense(1, kernel_initializer="zeros")(pooled))
    model.compile(
        keras.optimizers.Adam(
            keras.optimizers.schedules.CosineDecay(1e-2, options.steps)
        ),
        keras.losses.BinaryCrossentropy(from_logits=True),
        metrics=[keras.metrics.BinaryAccuracy(threshold=0.0)],
    )
    return model


def cross_validate(
    names: list[str], x: tuple, y: np.ndarray, options: argparse.Namespace
) -> np.ndarray:
    """The mean training loss and the final held-out accuracy, by fold and by name."""
    rng = np.random.default_rng(options.seed)
    # Dealing the graphs out class by class gives each fold the same balance.
    order = np.lexsort([rng.random(len(y)), y.ravel()])

    def graphs(rows: np.ndarray) -> tuple:
        return tuple(part[rows] for part in x), y[rows]

    def replacing(name: str) -> Callable[[keras.Model], keras.Model]:
        return lambda model: network(name, x, options)

    results = []
    for fold in range(options.folds):
        held_out = order[fold :: options.folds]
        comparison = kh.compare(
            lambda: network(names[0], x, options),
            graphs(np.setdiff1d(order, held_out)),
            {name: replacing(name) for name in names[1:]},
            validation_data=graphs(held_out),
            epochs=1,
            steps_per_epoch=options.steps,
            seeds=1,
            seed=options.seed * options.folds + fold,
            verbose=0,
        )
        outcomes = comparison.values()
        results.append([(one.runs[0].history["loss"][0], one.mean) for one in outcomes])
    return np.array(results)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--data", type=pathlib.Path, required=True, help="a folder or an .npz file")
    add("--only", choices=NORMALIZATIONS, help="train with one normalization")
    add("--folds", type=int, default=10)
    add("--steps", type=int, default=300, help="batches of 32 graphs in each fold")
    add("--depth", type=int, default=3)
    add("--width", type=int, default=32)
    add("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    if not options.data.exists():
        parser.error(f"{options.data} does not exist; --help says where to get MUTAG")
    if options.folds < 2:
        parser.error("--folds must be at least 2")

    *graphs, labels = read(options.data)
    x, y = padded(*graphs), labels.astype("float32")[:, None]
    print(f"{len(y)} graphs; the larger class is {max(y.mean(), 1 - y.mean()):.1%}\n")
    print("| Normalization | Mean training loss | Held-out accuracy, % |")
    print("|---|--:|--:|")
    names = [options.only] if options.only else list(NORMALIZATIONS)
    results = cross_validate(names, x, y, options)
    for index, name in enumerate(names):
        losses, accuracies = results[:, index].T
        accuracy = f"{100 * accuracies.mean():.1f} ± {100 * accuracies.std():.1f}"
        print(f"| {name} | {losses.mean():.3f} | {accuracy} |", flush=True)


if __name__ == "__main__":
    main()
