"""The papers' formulas in NumPy: channels last, float64, before gamma and beta."""

import numpy as np


def moments(x, kind, mask=None):
    """The mean and variance that instance, layer or batch normalization uses."""
    positions = tuple(range(1, x.ndim - 1))
    axes = {"instance": (), "layer": (-1,), "batch": (0,)}[kind] + positions
    where = True if mask is None else mask[..., None]
    options = {"axis": axes, "keepdims": True, "where": where, "dtype": "float64"}
    return np.mean(x, **options), np.var(x, **options)


def standardized(x, mean, variance, epsilon=1e-5):
    return (x - mean) / np.sqrt(variance + epsilon)


def instance(x, mask=None):
    return standardized(x, *moments(x, "instance", mask))


def batch(x, mask=None):
    return standardized(x, *moments(x, "batch", mask))


def mean_only(x, mask=None):
    return x - moments(x, "batch", mask)[0]


def renormalized(x, mask=None, r_max=3, d_max=5):
    """A first step, from a moving mean of 0 and a moving deviation of 1."""
    mean, variance = moments(x, "batch", mask)
    r = np.clip(np.sqrt(variance + 1e-5), 1 / r_max, r_max)
    return r * batch(x, mask) + np.clip(mean, -d_max, d_max)


def batch_instance(x, mask=None, rho=1.0):
    return rho * batch(x, mask) + (1 - rho) * instance(x, mask)


def switchable(x, mask=None, mean_logits=1.0, variance_logits=1.0, moving=None):
    kinds = ["instance", "layer", "batch"][x.ndim == 2 :]
    parts = [moments(x, kind, mask) for kind in kinds]
    parts[-1] = moving or parts[-1]
    mixed = []
    for index, logits in enumerate([mean_logits, variance_logits]):
        shares = np.exp(logits) * np.ones(len(kinds))
        terms = [share * part[index] for share, part in zip(shares, parts, strict=True)]
        mixed.append(sum(terms) / shares.sum())
    return standardized(x, *mixed)


def graph(x, mask=None, alpha=1.0):
    shifted = x - alpha * moments(x, "instance", mask)[0]
    return shifted / np.sqrt(moments(shifted**2, "instance", mask)[0] + 1e-6)


def scaled(x, mask=None):
    norm = np.linalg.norm(x.astype("float64"), axis=-1, keepdims=True)
    return np.sqrt(x.shape[-1]) * x / np.maximum(norm, 1e-5)


BY_LAYER = {
    "InstanceNormalization": instance,
    "MeanOnlyBatchNormalization": mean_only,
    "BatchRenormalization": renormalized,
    "BatchInstanceNormalization": batch_instance,
    "SwitchableNormalization": switchable,
    "ScaleNorm": scaled,
    "GraphNorm": graph,
}
