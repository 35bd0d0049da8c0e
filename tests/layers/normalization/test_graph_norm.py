import runpy

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_hidden.layers import GraphNorm
from tests.layers.normalization import formulas as formulas
from tests.support import ROOT, normal

ALPHA = np.array([0.5, 1.0, -0.2])
NODES = normal(9, 3, scale=2, mean=3)
# Unsorted, with gaps, beyond the number of nodes, and with padding and a lone node.
IDS = np.array([70, 2, 70, -1, 2, 2, 5, 70, -1], "int32")


def with_alpha(alpha=ALPHA, **options):
    layer = GraphNorm(**options)
    layer.build((None, None, len(alpha)))
    layer.alpha.assign(alpha)
    return layer


def graph_by_graph(nodes, ids):
    expected = np.zeros_like(nodes)
    for graph in set(ids[ids >= 0]):
        expected[ids == graph] = formulas.graph(nodes[None, ids == graph], alpha=ALPHA)
    return expected


def node_list_model(layer):
    inputs = [keras.Input((3,)), keras.Input((), dtype="int32")]
    return keras.Model(inputs, layer(inputs))


def test_divides_by_the_root_mean_square_of_the_shifted_nodes():
    y = with_alpha([0.5])(np.array([[[1.0], [3.0]]]))
    np.testing.assert_allclose(np.ravel(y), [0, 1.41421], atol=1e-5)


@pytest.mark.parametrize(
    "ids",
    [IDS, IDS[:, None], IDS.astype("int64") << 40, (IDS % 256).astype("uint8")],
    ids=["int32", "column", "int64", "uint8"],
)
def test_node_lists_are_normalized_graph_by_graph(ids):
    expected = graph_by_graph(NODES, ids.ravel())
    np.testing.assert_allclose(with_alpha()([NODES, ids]), expected, atol=1e-5)


def test_both_forms_give_the_same_outputs_and_gradients():
    layer, nodes = with_alpha(), tf.constant(NODES)
    mask = np.arange(3) < np.array([[3], [1], [2]])
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(nodes)
        padded = tf.reshape(layer(tf.reshape(nodes, (3, 3, 3)), mask=mask), (9, 3))
        listed = layer((nodes, np.arange(9) // 3), mask=mask.ravel())
        losses = [y * normal(9, 3, seed=1) for y in (padded, listed)]
    np.testing.assert_allclose(padded, listed, atol=1e-5)
    slopes = [tape.gradient(loss, [nodes, *layer.weights]) for loss in losses]
    for first, second in zip(*slopes, strict=True):
        np.testing.assert_allclose(first, second, atol=1e-4)


@pytest.mark.parametrize("xla", [False, True], ids=["graph", "xla"])
def test_node_lists_trace_for_any_number_of_nodes_and_graphs(xla):
    layer = with_alpha()
    specs = [tf.TensorSpec((None, 3)), tf.TensorSpec((None,), "int32")]
    traced = tf.function(lambda *x: layer(x), specs, autograph=False, jit_compile=xla)
    for ids in (IDS, IDS[:4], np.arange(9, dtype="int32") // 5):
        nodes = NODES[: len(ids)]
        expected = graph_by_graph(nodes, ids)
        np.testing.assert_allclose(traced(nodes, ids), expected, atol=1e-5)


def test_a_model_of_node_lists_fits_compiled_and_reloads(tmp_path):
    model = node_list_model(GraphNorm(dtype="mixed_float16"))
    model.compile("sgd", "mse", jit_compile=True)
    x = [NODES * 200 + 60_000, IDS]
    model.fit(x, NODES, verbose=0)
    model.save(tmp_path / "model.keras")

    assert model.jit_compile
    assert (model.layers[-1].alpha.numpy() != 1).all()
    assert np.isfinite(model(x)).all()
    reloaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(reloaded(x), model(x))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([NODES, IDS[:4]], r"\(nodes,\).*\(9, 3\), \(4,\)"),
        ([IDS, NODES], r"\[nodes, graph_ids\]"),
        ([NODES, IDS, IDS], r"\[nodes, graph_ids\]"),
        ({"nodes": NODES, "graph_ids": IDS}, r"\[nodes, graph_ids\]"),
        ([NODES, IDS.astype("float32")], "`graph_ids` must be integers.*float32"),
    ],
)
def test_a_bad_node_list_is_refused(inputs, message):
    with pytest.raises(ValueError, match=message):
        GraphNorm()(inputs)


@pytest.mark.filterwarnings("ignore:`validation_data` is the training")
def test_the_mutag_example_reads_both_formats_and_learns(tmp_path, capsys):
    example = runpy.run_path(str(ROOT / "examples/experiments/graph_norm_mutag.py"))
    # Chains of 2 or 3 atoms. The longer ones are the positive class.
    labels = np.arange(8) % 2
    graphs = np.repeat(np.arange(8), labels + 2)
    starts = np.flatnonzero(graphs[:-1] == graphs[1:])
    edges = np.r_[np.c_[starts, starts + 1], np.c_[starts + 1, starts]]
    atoms = np.zeros_like(graphs)
    arrays = {
        "edges": edges,
        "node_graph": graphs,
        "node_labels": atoms,
        "graph_labels": labels,
    }
    np.savez(tmp_path / "small.npz", **arrays)
    texts = {
        "A": edges + 1,
        "graph_indicator": graphs + 1,
        "node_labels": atoms,
        "graph_labels": 2 * labels - 1,
    }
    for name, values in texts.items():
        np.savetxt(tmp_path / f"MUTAG_{name}.txt", values, "%d", ", ")

    for path in (tmp_path, tmp_path / "small.npz"):
        np.testing.assert_equal(example["read"](path), list(arrays.values()))
    options = "--only GraphNorm --folds 2 --steps 60 --depth 1 --width 8"
    example["main"](["--data", str(tmp_path), *options.split()])
    assert "100.0 ± 0.0" in capsys.readouterr().out
