"""NVIDIA's DALI on the CPU, with one thread in each process."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from contenders.work import Batches, Work


def dali(work: Work) -> Batches:
    from nvidia.dali import fn, pipeline_def, types
    from nvidia.dali.auto_aug import auto_augment, rand_augment

    examples = [np.frombuffer(file, "uint8") for file in work.files] or work.images
    sampling = types.INTERP_LINEAR if work.is_bilinear else types.INTERP_NN
    options = {"shape": (work.size, work.size), "interp_type": sampling}

    @pipeline_def(enable_conditionals=True, num_threads=1, device_id=None)
    def graph() -> Any:
        layout = None if work.files else "HWC"
        images = fn.external_source(work.lists(examples), layout=layout)
        if work.files:
            images = fn.crop(
                fn.decoders.image(images),
                crop=(work.size, work.size),
                crop_pos_x=fn.random.uniform(range=(0, 1)),
                crop_pos_y=fn.random.uniform(range=(0, 1)),
            )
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
