import pytest
from PIL import Image

from tests.support import ROOT, python


@pytest.mark.slow
def test_it_draws_every_picture_of_the_manual(tmp_path):
    python("examples/gallery.py", "--out", tmp_path)

    def sizes(folder):
        return {path.name: Image.open(path).size for path in folder.glob("*.*")}

    assert sizes(tmp_path) == sizes(ROOT / "docs/pictures")
