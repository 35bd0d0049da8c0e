"""Every kind of file comes out as a viewer shows it, by every way of reading it."""

import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps

from keras_hidden import augment as A
from tests.augment import references
from tests.augment.files.making import encoded, exif, files_of, photo, save, whole
from tests.support import op_types, pixels

PHOTO = photo(24, 36)
GREY, ALPHA = PHOTO[..., 0], photo(24, 36, seed=1)[..., :1]


def shown(path):
    return np.array(ImageOps.exif_transpose(Image.open(path)).convert("RGB"))


def on_white(colours, alpha):
    return colours * (alpha / 255) + (255 - alpha)


@pytest.fixture(scope="module")
def kinds(tmp_path_factory):
    """The RGB pixels that each file should give."""
    folder, image = tmp_path_factory.mktemp("kinds"), Image.fromarray(PHOTO)
    palette, grey = image.quantize(50), np.dstack([GREY] * 3)
    colours = np.array(palette.convert("RGB"))
    clear, wide = 255 * (np.array(palette) != 3)[..., None], GREY.astype("uint16") * 257
    made = {
        "plain.png": (image, PHOTO, {}),
        "plain.bmp": (image, PHOTO, {}),
        "plain.ppm": (image, PHOTO, {}),
        "plain.tif": (image, PHOTO, {"compression": "tiff_lzw"}),
        "plain.webp": (image, PHOTO, {"lossless": True}),
        "png.jpg": (image, PHOTO, {"format": "PNG"}),
        "grey.png": (GREY, grey, {}),
        "palette.bmp": (palette, colours, {}),
        "palette.png": (palette, colours, {}),
        "clear.png": (palette, on_white(colours, clear), {"transparency": 3}),
        "frames.gif": (
            palette,
            colours,
            {"save_all": True, "append_images": [ImageOps.flip(palette)]},
        ),
        "bits.bmp": (GREY > 128, 255 * (grey > 128), {}),
        "alpha.png": (np.dstack([PHOTO, ALPHA]), on_white(PHOTO, ALPHA), {}),
        "grey_alpha.png": (np.dstack([GREY, ALPHA]), on_white(grey, ALPHA), {}),
        "wide.png": (wide, grey, {}),
        "wide.tif": (wide, grey, {}),
        "wide_clear.png": (
            wide,
            np.where(grey == GREY[0, 0], 255, grey),
            {"transparency": int(wide[0, 0])},
        ),
        "float.tif": (np.float32(GREY / 255), grey, {}),
        "cmyk.tif": (image.convert("CMYK"), PHOTO, {}),
        "cmyk.jpg": (image.convert("CMYK"), None, {}),
        "plain.jpg": (image, None, {}),
        "grey.jpg": (GREY, None, {}),
        "progressive.jpg": (image, None, {"progressive": True}),
        "two.mpo": (
            image,
            None,
            {"save_all": True, "append_images": [ImageOps.flip(image)]},
        ),
    }
    # The turns that store an upright image under each orientation.
    stored = {
        2: PHOTO[:, ::-1],
        3: PHOTO[::-1, ::-1],
        4: PHOTO[::-1],
        5: PHOTO.swapaxes(0, 1),
        6: np.rot90(PHOTO),
        7: PHOTO[::-1, ::-1].swapaxes(0, 1),
        8: np.rot90(PHOTO, -1),
    }
    for tag, turned in stored.items():
        made[f"{tag}.jpg"] = (turned, None, {"exif": exif(tag)})
        for ending in ("png", "tif", "webp"):
            made[f"{tag}.{ending}"] = (
                turned,
                PHOTO,
                {"exif": exif(tag), "lossless": True},
            )
    result = {}
    for name, (content, expected, options) in made.items():
        path = save(folder / name, content, **options)
        result[path] = shown(path) if expected is None else expected
    # A phone appends a film to its photograph.
    (path := folder / "film.jpg").write_bytes(encoded(PHOTO, "JPEG") + b"ftypmp42" * 99)
    return {**result, path: shown(path)}


def as_dataset(paths):
    return tf.data.Dataset.from_tensor_slices([path.read_bytes() for path in paths])


@pytest.mark.parametrize("way", ["files", "memory", "folder", "encoded"])
def test_whole_images_and_their_windows_are_as_a_viewer_shows_them(
    kinds, way, tmp_path
):
    cache = {"memory": True, "folder": tmp_path}.get(way)
    data = (
        as_dataset(kinds) if way == "encoded" else files_of(kinds.keys(), cache=cache)
    )
    crop = A.RandomResizedCrop((7, 14), center_share=0.5)
    crops = np.concatenate(list(crop.stream(data, batch_size=9, training=False)))
    for (path, expected), (image,), small in zip(
        kinds.items(), whole(data), crops, strict=True
    ):
        np.testing.assert_allclose(image, expected, atol=0.51, err_msg=path.name)
        window = references.resize(image[7:16, 9:27], (7, 14))
        np.testing.assert_allclose(small, window, atol=0.6, err_msg=path.name)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["auto", "xla"])
@pytest.mark.parametrize("cache", [None, True])
def test_random_windows_of_turned_files_equal_those_of_upright_ones(
    tmp_path, form, cache, monkeypatch
):
    paths = [
        save(tmp_path / f"{n}.jpg", photo(50 + n, 70, n), exif=exif(n))
        for n in range(1, 9)
    ]
    upright = [save(path.with_suffix(".bmp"), shown(path)) for path in paths]
    for layer in (
        A.RandomResizedCrop((30, 40), seed=0),
        A.RandomCrop((30, 40), 9, seed=0),
        A.Resize((30, 40), fit="pad"),
    ):
        monkeypatch.setenv("KERAS_HIDDEN_KERNELS", "auto")
        (expected,) = layer.stream(files_of(upright))
        monkeypatch.setenv("KERAS_HIDDEN_KERNELS", form)
        (result,) = layer.stream(files_of(paths, cache=cache))
        np.testing.assert_allclose(1.0 * result.numpy(), expected, atol=1)


@pytest.mark.parametrize("side", [400, 200, 100, 50, 20])
def test_a_large_photograph_decoded_smaller_looks_the_same(tmp_path, side):
    detail = pixels(801, 1203, 1) // 4 + photo(801, 1203) // 4 * 3
    path = save(tmp_path / "large.jpg", detail, quality=95, exif=exif(6))
    layer = A.RandomResizedCrop(side, center_share=0.7)
    ((result,),) = layer.stream(files_of([path]), training=False).as_numpy_iterator()
    difference = np.abs(
        result - references.resize(shown(path)[321:882, 120:681], (side, side))
    )
    assert difference.mean() < 1.5 and np.percentile(difference, 99) < 5


def test_thin_stripes_shrink_to_their_mean(tmp_path):
    stripes = np.tile(np.uint8([0, 0, 255, 0, 0]), (320, 64))
    paths = [
        save(tmp_path / f"stripes.{end}", stripes, quality=100)
        for end in ("png", "jpg")
    ]
    (images,) = A.Resize(32).stream(files_of(paths))
    np.testing.assert_allclose(np.mean(images, (1, 2, 3)), 51, atol=1)


def test_jpeg_and_png_files_need_no_python(tmp_path):
    paths = [save(tmp_path / name, PHOTO, exif=exif(6)) for name in ("a.jpg", "b.png")]
    found = op_types(A.RandomResizedCrop(8).stream(files_of(paths)))
    assert "DecodeAndCropJpeg" in found and not any("PyFunc" in op for op in found)


def test_encoded_jpeg_without_tags_never_reaches_pillow(monkeypatch):
    data = tf.data.Dataset.from_tensors(encoded(PHOTO, "JPEG"))
    monkeypatch.setattr(Image, "open", None)
    assert [one.shape for one in A.Resize(8).stream(data)] == [(8, 8, 3)]


@pytest.mark.parametrize("channels", [1, 2, 4])
def test_other_channels_are_pillows_conversions(tmp_path, channels):
    images = {"a.png": PHOTO, "b.png": GREY, "c.jpg": PHOTO // 2 + 60}
    if channels > 1:
        images["d.png"] = np.dstack([PHOTO, ALPHA])
    paths = [save(tmp_path / name, image) for name, image in images.items()]
    for path, (image,) in zip(
        paths, whole(files_of(paths, channels=channels)), strict=True
    ):
        expected = Image.open(path).convert({1: "L", 2: "LA", 4: "RGBA"}[channels])
        np.testing.assert_allclose(1.0 * image, np.atleast_3d(expected), atol=1)


@pytest.mark.parametrize("cache", [None, True])
def test_max_side_shrinks_large_images_and_their_masks(tmp_path, cache):
    images = {"a.jpg": photo(300, 200), "b.bmp": photo(100, 400), "c.png": PHOTO}
    paths = [save(tmp_path / name, image) for name, image in images.items()]
    masks = [
        save(tmp_path / f"{name}.png", 7 * np.uint8(x[..., 0] > 99))
        for name, x in images.items()
    ]
    files = files_of(paths, masks=masks, max_side=60, cache=cache)
    sizes = [(60, 40), (15, 60), (24, 36)]
    for path, size, ((image,), (mask,)) in zip(paths, sizes, whole(files), strict=True):
        np.testing.assert_allclose(image, references.resize(shown(path), size), atol=8)
        assert set(mask.flat) == {0, 7}
        assert np.mean((mask[..., 0] > 0) == (image[..., 0] > 99)) > 0.95


@pytest.mark.parametrize("cache", [None, "memory", "folder"])
def test_masks_keep_their_ids_and_follow_their_images(tmp_path, cache):
    ids = np.kron(pixels(4, 6) % 5, np.ones((6, 6), "uint8"))
    palette = Image.fromarray(ids).convert("P")
    palette.putpalette(pixels(768).tolist())
    masks = [
        save(tmp_path / "palette.png", palette),
        save(tmp_path / "rgb.png", np.dstack([ids] * 3)),
        save(tmp_path / "wide.png", ids.astype("uint16") * 1000),
    ]
    image = save(tmp_path / "image.png", np.rot90(ids * 50), exif=exif(6))
    cache = {"memory": True, "folder": tmp_path / "cache"}.get(cache)
    files = files_of([image] * 3, masks=masks, channels=1, cache=cache)
    recipe = A.Compose([A.RandomCrop(16), A.RandomFlip()], seed=0)
    images, results = next(recipe.stream(files).as_numpy_iterator())
    assert results.dtype == "int32" and results.shape == (3, 16, 16, 1)
    np.testing.assert_array_equal(
        results, images // 50 * np.reshape([1, 1, 1000], (3, 1, 1, 1))
    )


def test_masks_with_labels_come_as_a_dict(tmp_path):
    paths = [save(tmp_path / "a.png", GREY > 99)]
    (element,) = A.Resize((24, 36)).stream(files_of(paths, [4], masks=paths))
    assert element["segmentation_masks"].dtype == "uint8"
    np.testing.assert_array_equal(element["segmentation_masks"][0, ..., 0], GREY > 99)
    assert set(element) == {"images", "labels", "segmentation_masks"}


def test_a_mask_in_colours_or_of_another_size_is_refused_by_name(tmp_path):
    image = save(tmp_path / "image.png", PHOTO)
    with pytest.raises(ValueError, match=r"small.png has the size \(5, 5\).*image.png"):
        files_of([image], masks=[save(tmp_path / "small.png", GREY[:5, :5])])
    with pytest.raises(ValueError, match=r"image.png.*mask in colours"):
        files_of([image], masks=[image])


def test_a_mask_of_4_bits_keeps_its_ids_and_one_in_jpeg_warns(tmp_path):
    def chunk(content):
        return struct.pack(
            f">I{len(content)}sI", len(content) - 4, content, zlib.crc32(content)
        )

    # Pillow writes no such file: one row of the grey levels 0, 1, 2 and 15.
    header = b"IHDR" + struct.pack(">II5B", 4, 1, 4, 0, 0, 0, 0)
    chunks = map(chunk, (header, b"IDAT" + zlib.compress(b"\0\x01\x2f"), b"IEND"))
    (mask := tmp_path / "mask.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))
    image = save(tmp_path / "image.jpg", GREY[:1, :4])
    ((_, ids),) = whole(files_of([image], masks=[mask]))
    assert ids.ravel().tolist() == [0, 1, 2, 15]
    with pytest.warns(UserWarning, match="Save masks as PNG"):
        files_of([image], masks=[image])
