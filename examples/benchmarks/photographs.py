"""The photographs that the augmentation benchmarks work on."""

import pathlib
import sys

import numpy as np
from PIL import Image

LARGE_SIZE, LARGE_COUNT = (4000, 3000), 32


def jpeg_files(folder: pathlib.Path | None, scratch: pathlib.Path) -> list[str]:
    """Those below the folder, or else 256 parts of scikit-learn's two photographs."""
    if folder is not None:
        paths = [p for p in folder.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg")]
        if not paths:
            sys.exit(f"There are no JPEG files in {folder}.")
        return sorted(map(str, paths))
    from sklearn.datasets import load_sample_images

    photos, rng = load_sample_images().images, np.random.default_rng(0)
    files = [str(scratch / f"{index}.jpg") for index in range(256)]
    for index, file in enumerate(files):
        top, left = rng.integers(0, (190, 320))
        Image.fromarray(photos[index % 2][top:, left:]).save(file, quality=90)
    return files


def large_files(files: list[str], scratch: pathlib.Path) -> list[str]:
    """JPEG files of 12 megapixels. As mosaics they have a camera's detail per pixel."""
    rng, results = np.random.default_rng(0), []
    tiles = [
        Image.open(file).convert("RGB") for file in files[:: len(files) // 200 + 1]
    ]
    width, height = np.median([tile.size for tile in tiles], axis=0).astype(int)
    for index in range(LARGE_COUNT):
        mosaic = Image.new("RGB", LARGE_SIZE)
        for top in range(0, LARGE_SIZE[1], height):
            for left in range(0, LARGE_SIZE[0], width):
                tile = tiles[rng.integers(len(tiles))].resize((width, height))
                mosaic.paste(tile, (left, top))
        results.append(str(scratch / f"large-{index}.jpg"))
        mosaic.save(results[-1], quality=92)
    # An epoch of several batches, without the disk that they would take.
    return results * 16


def photographs(folder: pathlib.Path | None, size: int, count: int) -> np.ndarray:
    """Random square crops of photographs, resized."""
    if folder is None:
        from sklearn.datasets import load_sample_images

        photos = list(map(Image.fromarray, load_sample_images().images))
    else:
        files = jpeg_files(folder, folder)
        photos = [
            Image.open(f).convert("RGB") for f in files[:: -(-len(files) // count)]
        ]
    rng = np.random.default_rng(0)
    crops = []
    for index in range(count):
        photo = photos[index % len(photos)]
        side = min(photo.size) * rng.uniform(0.5, 1)
        left, top = (rng.uniform(0, length - side) for length in photo.size)
        crops.append(
            photo.resize((size, size), box=(left, top, left + side, top + side))
        )
    return np.stack(crops)
