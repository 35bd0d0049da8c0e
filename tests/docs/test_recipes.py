"""The streams of docs/recipes.md give the batches that their tasks need."""

import numpy as np
import pytest
from keras import tree

from tests.docs.pages import DOCS, blocks, sections

PAGE = DOCS / "recipes.md"
SETUP, *RECIPES = (block.code for block in blocks(PAGE.read_text(), "python"))
SHAPES = {
    "imagenet": [(4, 224, 224, 3), (4, 1000)],
    "deit-iii": [(4, 224, 224, 3), (4, 1000)],
    "cifar": [(4, 32, 32, 3), (4,)],
    "segmentation": [(4, 512, 512, 3), (4, 512, 512)],
    "detection": [(4, 640, 640, 3), (4, 2, 4), (4, 2)],
    "pose": [(4, 256, 192, 3), (4, 17, 3)],
    "video": [(4, 16, 112, 112, 3), (4, 400)],
    "volumes": [(2, 32, 32, 32, 1), (2, 32, 32, 32)],
    "simclr": [(4, 224, 224, 3), (4, 224, 224, 3)],
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "code"), zip(list(sections(PAGE))[1:], RECIPES, strict=True), ids=SHAPES
)
def test_a_recipe_gives_fresh_batches_of_its_shapes(name, code):
    assert len(code.splitlines()) <= 13
    exec(SETUP + code, names := {})
    first, second = (tree.flatten(next(iter(names["train"]))) for _ in range(2))
    assert [tuple(part.shape) for part in first] == SHAPES[name]
    assert not np.array_equal(first[0], second[0])
    assert not np.array_equal(first[0], first[1])
