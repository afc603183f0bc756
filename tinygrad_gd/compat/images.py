"""The codecs behind `torchvision.io`, which are C++ there and Pillow here."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ..functions import Tensor, tensor

_MODES = None, "L", "LA", "RGB", "RGBA"  # In the order of torchvision's ImageReadMode.


def read_file(path: str) -> Tensor:
    return tensor(np.fromfile(path, np.uint8))


def write_file(path: str, data: Tensor) -> None:
    Path(path).write_bytes(data.numpy().tobytes())


def decode_image(data: Tensor, mode: int = 0, apply_exif_orientation: bool = False) -> Tensor:
    """Return the pixels as (channels, height, width)."""
    image: Image.Image = Image.open(io.BytesIO(data.numpy().tobytes()))
    if image.format == "GIF" or image.mode.startswith("I"):
        raise NotImplementedError("GIF and 16-bit images are not decoded. Use PIL.Image.open.")
    if apply_exif_orientation:
        image = ImageOps.exif_transpose(image)
    if wanted := _MODES[mode] or {"1": "L"}.get(image.mode):
        image = image.convert(wanted)
    return tensor(np.atleast_3d(np.asarray(image)).transpose(2, 0, 1))


decode_png = decode_jpeg = decode_webp = decode_gif = decode_image


def _encoded(pixels: Tensor, format: str, **options: int) -> Tensor:
    file, array = io.BytesIO(), pixels.numpy().transpose(1, 2, 0)
    Image.fromarray(array[..., 0] if len(pixels) == 1 else array).save(file, format, **options)
    return tensor(np.frombuffer(file.getvalue(), np.uint8))


def encode_png(pixels: Tensor, compression_level: int) -> Tensor:
    return _encoded(pixels, "PNG", compress_level=compression_level)


def encode_jpeg(pixels: Tensor, quality: int) -> Tensor:
    return _encoded(pixels, "JPEG", quality=quality)
