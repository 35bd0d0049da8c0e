"""Trains a graph network on MUTAG with GraphNorm, batch normalization and neither.

    python examples/experiments/graph_norm_mutag.py --data MUTAG

MUTAG has 188 molecules, labelled by whether they are mutagenic (Debnath et al., 1991).
Unpack https://www.chrsmrrs.com/graphkerneldatasets/MUTAG.zip, and give the folder.
An .npz file works too, with the zero-based arrays `edges` (each in both directions),
`node_graph`, `node_labels` and `graph_labels`. docs/evidence.md has the results.
"""

import argparse
import functools
import pathlib

import keras
import numpy as np
import tensorflow as tf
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


def network(normalization: str, x: tuple, depth: int, width: int) -> keras.Model:
    """A graph isomorphism network, which sums over neighbours and then over nodes."""
    inputs = tuple(keras.Input(part.shape[1:], dtype=part.dtype.name) for part in x)
    nodes, adjacency, mask = inputs
    for _ in range(depth):
        nodes = ops.matmul(adjacency, nodes)
        for _ in range(2):
            nodes = layers.Dense(width)(nodes)
            if make := NORMALIZATIONS[normalization]:
                nodes = make()(nodes, mask=mask)
            nodes = layers.ReLU()(nodes)
    pooled = ops.sum(nodes * ops.cast(mask[..., None], nodes.dtype), axis=1)
    return keras.Model(inputs, layers.Dense(1, kernel_initializer="zeros")(pooled))


def cross_validate(
    normalization: str, x: tuple, y: np.ndarray, options: argparse.Namespace
) -> np.ndarray:
    """For each fold, the mean training loss and the final held-out accuracy."""
    rng = np.random.default_rng(options.seed)
    # Dealing the graphs out class by class gives each fold the same balance.
    order = np.lexsort([rng.random(len(y)), y.ravel()])
    new_model = functools.partial(
        network, normalization, x, options.depth, options.width
    )
    model = new_model()
    rate = keras.optimizers.schedules.CosineDecay(1e-2, options.steps)
    optimizer = keras.optimizers.Adam(rate)
    optimizer.build(model.trainable_weights)
    unused_optimizer = [variable.numpy() for variable in optimizer.variables]
    model.compile(optimizer, keras.losses.BinaryCrossentropy(from_logits=True))
    results = []
    for fold in range(options.folds):
        held_out = order[fold :: options.folds]
        kept = np.setdiff1d(order, held_out)
        keras.utils.set_random_seed(options.seed * options.folds + fold)
        # Starting the one model afresh spares tracing its step for every fold.
        model.set_weights(new_model().get_weights())
        optimizer.set_weights(unused_optimizer)
        examples = (tuple(part[kept] for part in x), y[kept])
        train = tf.data.Dataset.from_tensor_slices(examples).shuffle(len(kept))
        history = model.fit(
            train.repeat().batch(32, drop_remainder=True),
            steps_per_epoch=options.steps,
            shuffle=False,
            verbose=0,
        )
        logits = np.asarray(model(tuple(part[held_out] for part in x)))
        accuracy = np.mean((logits > 0) == y[held_out])
        results.append([history.history["loss"][0], accuracy])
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
    for name in [options.only] if options.only else NORMALIZATIONS:
        losses, accuracies = cross_validate(name, x, y, options).T
        accuracy = f"{100 * accuracies.mean():.1f} ± {100 * accuracies.std():.1f}"
        print(f"| {name} | {losses.mean():.3f} | {accuracy} |", flush=True)


if __name__ == "__main__":
    main()
