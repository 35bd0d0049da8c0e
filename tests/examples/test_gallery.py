import pytest
from PIL import Image

from tests.support import ROOT, python


@pytest.mark.slow
def test_it_draws_the_manuals_pictures(tmp_path):
    python("examples/gallery.py", "--out", tmp_path)

    def sizes(folder):
        return {path.name: Image.open(path).size for path in folder.glob("*.*")}

    in_manual = sizes(ROOT / "docs/pictures")
    del in_manual["speed.png"]  # The benchmarks' `chart.py` draws it.
    assert sizes(tmp_path) == in_manual
