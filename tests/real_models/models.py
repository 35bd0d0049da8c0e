"""Models as users have them, each with raw data that its `fit` takes.

A builder returns `(model, x, y)`. keras-hub is imported on use, so that the quick tests
can be collected without it.
"""

import keras
import numpy as np

from tests.support import pixels

TEXTS = [
    "a good film",
    "a bad film",
    "the plot is good",
    "the plot is bad",
    "good good plot",
    "bad film bad plot",
    "the film is a good film",
    "the film is bad",
]
WORDS = sorted({word for text in TEXTS for word in text.split()})


def hub():
    """keras-hub. Version 0.32 imports two private names that Keras 3.16 has moved."""
    from keras.src import backend  # noqa: TID251
    from keras.src.backend.common import masking  # noqa: TID251

    for name in ("get_keras_mask", "set_keras_mask"):
        vars(backend).setdefault(name, getattr(masking, name))
    import keras_hub

    return keras_hub


def _texts():
    return np.array(TEXTS, object), np.arange(len(TEXTS)) % 2


def _images(size=32, classes=3, count=8):
    return pixels(count, size, size, 3), np.arange(count) % classes


def resnet18(**options):
    """Pretrained, with ImageNet's head. It resizes the images, of 48 px, to 64 px."""
    models = hub().models
    preset = "hf://timm/resnet18.a1_in1k"
    model = models.ImageClassifier.from_preset(preset, **options)
    model.preprocessor.image_size = (64, 64)
    return model, *_images(48)


def distilbert():
    """Pretrained, with a new head for two classes."""
    models = hub().models
    preset = "hf://distilbert/distilbert-base-uncased"
    model = models.TextClassifier.from_preset(preset, num_classes=2)
    model.preprocessor.sequence_length = 10
    return model, *_texts()


def small_distilbert():
    models = hub().models
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    preprocessor = models.DistilBertTextClassifierPreprocessor(
        models.DistilBertTokenizer(words), sequence_length=8
    )
    backbone = models.DistilBertBackbone(len(words), 1, 2, 8, 16, max_sequence_length=8)
    model = models.DistilBertTextClassifier(backbone, 2, preprocessor=preprocessor)
    return model, *_texts()


def vit():
    """It resizes the images, of 24 px, to 16 px."""
    layers, models = hub().layers, hub().models
    converter = layers.ViTImageConverter(
        image_size=(16, 16), scale=1 / 127.5, offset=-1
    )
    backbone = models.ViTBackbone(
        image_shape=(16, 16, 3),
        patch_size=8,
        num_layers=1,
        num_heads=2,
        hidden_dim=16,
        mlp_dim=16,
        dropout_rate=0.1,
    )
    preprocessor = models.ViTImageClassifierPreprocessor(converter)
    model = models.ViTImageClassifier(backbone, 3, preprocessor=preprocessor)
    return model, *_images(24)


def gpt2():
    """A causal language model. `y` is `None`: its preprocessor makes the labels."""
    models = hub().models
    # "Ġ" is how GPT-2 writes a space.
    tokens = ["!", "<|endoftext|>", "Ġ", "Ġa", *sorted(set("".join(WORDS)))]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    preprocessor = models.GPT2CausalLMPreprocessor(
        models.GPT2Tokenizer(vocabulary, ["Ġ a"]), sequence_length=16
    )
    backbone = models.GPT2Backbone(len(tokens), 1, 2, 16, 16, max_sequence_length=16)
    return models.GPT2CausalLM(backbone, preprocessor), _texts()[0], None


def retinanet():
    """It resizes the images, of 96 px, and their boxes to 64 px."""
    layers, models = hub().layers, hub().models
    encoder = models.ResNetBackbone(
        input_conv_filters=[64],
        input_conv_kernel_sizes=[7],
        stackwise_num_filters=[64, 8, 8, 8],
        stackwise_num_blocks=[1] * 4,
        stackwise_num_strides=[1, 2, 2, 2],
        block_type="basic_block",
    )
    backbone = models.RetinaNetBackbone(encoder, min_level=3, max_level=5, use_p5=False)
    converter = layers.RetinaNetImageConverter(
        image_size=(64, 64), scale=1 / 127.5, offset=-1, bounding_box_format="yxyx"
    )
    model = models.RetinaNetObjectDetector(
        backbone,
        num_classes=3,
        bounding_box_format="yxyx",
        preprocessor=models.RetinaNetObjectDetectorPreprocessor(converter),
    )
    x, labels = _images(96, count=4)
    boxes = np.tile(np.float32([12, 12, 72, 72]), (len(x), 1, 1))
    return model, x, {"boxes": boxes, "labels": labels[:, None].astype("int32")}


def convnext():
    """Keras's own, with stochastic depth. It normalizes the pixels in a layer."""
    # The public builders have 28 million weights or more.
    from keras.src.applications.convnext import ConvNeXt  # noqa: TID251

    model = ConvNeXt(
        depths=[1, 1, 2, 1],
        projection_dims=[8, 8, 16, 16],
        drop_path_rate=0.3,
        layer_scale_init_value=0.5,
        name="convnext",
        weights=None,
        input_shape=(32, 32, 3),
        classes=3,
    )
    model.compile(keras.optimizers.Adam(), "sparse_categorical_crossentropy")
    return model, *_images()
