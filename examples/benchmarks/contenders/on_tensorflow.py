"""keras_hidden and Keras's own layers, both in tf.data."""

from typing import Any

from contenders import on_rows, tasks
from contenders.rows import ROWS
from contenders.work import CLIPS, MIXERS, WITH_TARGETS, Batches, Work


def _dataset(work: Work) -> Any:
    """Endless batches of images, with their labels if those are mixed."""
    import tensorflow as tf

    data = (work.images, work.labels) if work.technique in MIXERS else work.images
    examples = tf.data.Dataset.from_tensor_slices(data)
    return examples.batch(work.batch_size).cache().repeat()


def ours(work: Work) -> Batches:
    from keras_hidden import augment

    if work.technique in ROWS:
        return on_rows.ours(work)
    if work.technique in WITH_TARGETS:
        return tasks.ours(work)
    if work.technique in CLIPS:
        return tasks.ours_for_clips(work)
    mixing = {"alpha": 1.0, "num_classes": 10}
    if work.files:
        members = [augment.RandomResizedCrop(work.size), augment.RandomFlip()]
        members += [augment.RandAugment(), augment.CutMix(**mixing)]
        files = augment.ImageFiles(
            work.files, work.labels, cache=work.is_cached, verbose=0
        )
        options = {
            "batch_size": work.batch_size,
            "shuffle": True,
            "drop_remainder": True,
        }
        return (
            augment.Compose(members, seed=0).stream(files, **options).repeat().__iter__
        )
    if work.technique == "Bilinear":
        layer = augment.RandAugment(interpolation="bilinear", seed=0)
    elif work.technique == "RandomAffine":
        layer = augment.RandomAffine(30, translation=0.1, zoom=0.2, seed=0)
    else:
        options = mixing if work.technique in MIXERS else {}
        layer = getattr(augment, work.technique)(seed=0, **options)
    return layer.stream(_dataset(work)).__iter__


def stock(work: Work) -> Batches:
    import tensorflow as tf
    from keras import layers

    sampling = "bilinear" if work.is_bilinear else "nearest"

    def rand_augment() -> Any:
        return layers.RandAugment(factor=0.3, interpolation=sampling)

    layer = {
        "RandAugment": rand_augment,
        "Bilinear": rand_augment,
        "AugMix": lambda: layers.AugMix(all_ops=False),
        "MixUp": lambda: layers.MixUp(1.0),
        "CutMix": layers.CutMix,
        "RandomErasing": lambda: layers.RandomErasing((1, 1)),
        # Keras has a warp for each part, and gets off with one of them.
        "RandomAffine": lambda: layers.RandomRotation(1 / 12, fill_mode="constant"),
    }[work.technique]()

    def augment(images: Any, labels: Any = None) -> Any:
        if labels is None:
            return tf.cast(layer(images), "uint8")
        mixed = layer({"images": images, "labels": tf.one_hot(labels, 10)})
        return mixed["images"], mixed["labels"]

    batches = _dataset(work).map(augment, num_parallel_calls=tf.data.AUTOTUNE)
    return batches.prefetch(tf.data.AUTOTUNE).__iter__
