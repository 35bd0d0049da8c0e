"""NVIDIA's DALI on the CPU, with one thread in each process."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from contenders.work import Batches, Work


def dali(work: Work) -> Batches:
    from nvidia.dali import fn, pipeline_def, types
    from nvidia.dali.auto_aug import auto_augment, rand_augment

    examples = [np.fromfile(file, "uint8") for file in work.files] or work.images
    if work.is_cached:
        examples = [np.asarray(Image.open(f).convert("RGB")) for f in work.files]
    is_encoded = work.files and not work.is_cached
    sampling = types.INTERP_LINEAR if work.is_bilinear else types.INTERP_NN
    options = {"shape": (work.size, work.size), "interp_type": sampling}

    @pipeline_def(enable_conditionals=True, num_threads=1, device_id=None)
    def graph() -> Any:
        layout = None if is_encoded else "HWC"
        images = fn.external_source(work.lists(examples), layout=layout)
        if is_encoded:
            # It decodes only the window.
            images = fn.decoders.image_random_crop(images)
            images = fn.resize(images, size=(work.size, work.size))
        elif work.files:
            images = fn.random_resized_crop(images, size=(work.size, work.size))
        if work.files:
            images = fn.flip(images, horizontal=fn.random.coin_flip())
        if work.technique == "AutoAugment":
            return auto_augment.auto_augment(images, "image_net", **options)
        return rand_augment.rand_augment(images, 2, 9, **options)

    # Its policies call its own deprecated names, and it overrides an "ignore".
    with warnings.catch_warnings(record=True):
        pipeline = graph(batch_size=work.batch_size)

    def batches() -> Iterator[np.ndarray]:
        while True:
            yield np.stack([np.asarray(image) for image in pipeline.run()[0]])

    return work.cut_mixed(batches) if work.files else batches
