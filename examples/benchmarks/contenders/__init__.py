"""The libraries in the augmentation benchmark, each set up for the same work.

RandAugment is 2 of the 14 ops at magnitude 9 of 30, and AutoAugment the ImageNet
policy; both sample nearest, and "Bilinear" is that RandAugment with bilinear
sampling. AugMix has severity 3 and the affine warp a turn, a move and a zoom; both
sample bilinearly. Erasing fills every image's rectangle with noise. MixUp and CutMix
also mix ten-class labels. All start from decoded images in the library's own type, and
end with a batch: uint8, unless the library cannot give that.

"Pipeline" starts from JPEG files of any sizes. It decodes, takes a random resized crop,
flips, and applies RandAugment and CutMix. albumentations and DALI have no CutMix, and
get one in NumPy; albumentations resizes without antialiasing. "CachedPipeline" starts
from the decoded images, and "LargePipeline" from files of 12 megapixels.
`tasks` describes the recipes with masks, with boxes and for clips, and `rows` all else.
"""

import dataclasses
from collections.abc import Callable
from importlib.util import find_spec

from contenders import on_dali, on_opencv, on_pillow, on_tensorflow
from contenders.rows import ROWS
from contenders.work import (
    MIXERS,
    ON_IMAGES,
    PIPELINES,
    POLICIES,
    TECHNIQUES,
    WITH_TARGETS,
    Batches,
    Work,
)


@dataclasses.dataclass(frozen=True)
class Contender:
    """A library.

    Attributes:
        modules: What to import before the clock starts; the first is the library.
        prepare: Sets the library up for the work.
        threaded: Whether one process uses every core. If not, one runs per core.
        techniques: Those that it has.
    """

    modules: tuple[str, ...]
    prepare: Callable[[Work], Batches]
    threaded: bool = False
    techniques: tuple[str, ...] = ON_IMAGES

    @property
    def installed(self) -> bool:
        name = self.modules[0]
        return bool(find_spec(name.partition(".")[0]) and find_spec(name))


CONTENDERS = {
    "keras_hidden": Contender(
        ("keras_hidden",), on_tensorflow.ours, threaded=True, techniques=TECHNIQUES
    ),
    "keras": Contender(
        ("keras",),
        on_tensorflow.stock,
        threaded=True,
        techniques=tuple(
            name for name in ON_IMAGES if name not in ("AutoAugment", *PIPELINES)
        ),
    ),
    "torchvision": Contender(
        ("torchvision",),
        on_pillow.torchvision,
        techniques=(*ON_IMAGES, *(name for name in ROWS if ROWS[name].torchvision)),
    ),
    "timm": Contender(
        ("timm", "timm.data"), on_pillow.timm, techniques=(*POLICIES, "AugMix", *MIXERS)
    ),
    "albumentations": Contender(
        ("albumentations",),
        on_opencv.albumentations,
        techniques=(*POLICIES, "RandomErasing", "RandomAffine", *ROWS, *WITH_TARGETS),
    ),
    "dali": Contender(("nvidia.dali",), on_dali.dali, techniques=POLICIES),
}
