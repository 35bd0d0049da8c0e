"""Saves what no released file holds yet, and never overwrites one.

Run `python -m tests.released.make` after adding a serializable class.
"""

import itertools
import pathlib
import tempfile
import zipfile

import keras
import numpy as np

from tests.released import documents, recipes, saved

# A prime, so that a repeated run of values lines up with no axis.
PERIOD = 61


def compressible(model):
    """Large arrays repeat their first values."""
    for _, variable in saved.variables(model):
        if (values := variable.numpy()).size > 4 * PERIOD:
            variable.assign(np.resize(values.flat[:PERIOD], values.shape))


def save_deflated(model, path):
    """Keras writes the same members without compression."""
    with tempfile.TemporaryDirectory() as folder:
        model.save(plain := pathlib.Path(folder, path.name))
        with zipfile.ZipFile(plain) as old, zipfile.ZipFile(path, "x") as new:
            for name in old.namelist():
                new.writestr(name, old.read(name), zipfile.ZIP_DEFLATED, 9)


def add(name, model, inputs):
    stems = (f"{name}-{number}" for number in itertools.count(1))
    stem = next(one for one in stems if not any(saved.FOLDER.glob(f"{one}.*")))
    compressible(model)
    results = saved.results(model, inputs)
    save_deflated(model, saved.FOLDER / f"{stem}.keras")
    np.savez_compressed(
        saved.FOLDER / f"{stem}.npz",
        variables=saved.fingerprints(model),
        **{f"input {index}": x for index, x in enumerate(inputs)},
        **{f"result {index}": y for index, y in enumerate(results)},
    )
    print("Added", stem)


def main():
    writers = {
        "policy.json": documents.POLICY.save,
        "schedule.json": documents.SCHEDULE.save,
        "search": documents.search,
        "comparison": documents.comparison,
        "translations": documents.paraphrase,
    }
    for name, write in writers.items():
        if not (saved.FOLDER / name).exists():
            write(saved.FOLDER / name)
            print("Added", name)
    for name, recipe in recipes.for_classes(saved.missing()):
        if not (missing := saved.missing()):
            return
        keras.utils.set_random_seed(0)
        model, inputs = recipe()
        if missing & saved.classes(saved.config_of(model)):
            add(name, model, inputs)
    if missing := saved.missing():
        raise SystemExit(f"tests/released/recipes.py has no model with {missing}.")


if __name__ == "__main__":
    main()
