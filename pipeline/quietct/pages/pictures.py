"""Slices as pictures."""

from base64 import b64encode
from collections.abc import Collection
from io import BytesIO

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from quietct.dtypes import Doubles, Floats
from quietct.volume import Volume

WINDOWS_HU = {
    "Soft tissue": (-160, 240),
    "Lung": (-1350, 150),
    "Bone": (-450, 1050),
    "Brain": (0, 80),
    "Liver": (-15, 185),
}
SOFT_WINDOW_HU = WINDOWS_HU["Soft tissue"]
THUMBNAIL_PIXELS = 96
# From dark to bright with steadily rising lightness, so that it also reads in grey.
HEAT = ((12, 10, 40), (86, 24, 110), (186, 56, 84), (248, 142, 20), (252, 250, 170))


def windowed(hu: Floats | Doubles, window_hu: tuple[float, float]) -> Image.Image:
    return Image.fromarray(np.interp(hu, window_hu, (0, 255)).round().astype(np.uint8))


def heat_map(values: Floats, top: float) -> Image.Image:
    stops = np.linspace(0, top, len(HEAT))
    channels = [np.interp(values, stops, colours) for colours in zip(*HEAT, strict=True)]
    return Image.fromarray(np.dstack(channels).astype(np.uint8))


def data_url(picture: Image.Image) -> str:
    return "data:image/png;base64," + b64encode(_encoded(picture, "PNG")).decode()


def thumbnail(volume: Volume, burned_in: Collection[int] = ()) -> bytes | None:
    """A JPEG of the slice nearest the middle that has no burned-in text, if there is one."""
    count = volume.layout.shape[0]
    shown = [z for z in range(count) if z not in burned_in]
    if not shown:
        return None
    middle = min(shown, key=lambda z: abs(z - count // 2))
    picture = windowed(volume.read(range(middle, middle + 1))[0][0], SOFT_WINDOW_HU)
    picture.thumbnail((THUMBNAIL_PIXELS, THUMBNAIL_PIXELS))
    return _encoded(picture, "JPEG")


def triptych(before: Floats, after: Floats) -> bytes:
    """A PNG of a slice before and after, and of what was removed, at one contrast."""
    low, high = SOFT_WINDOW_HU
    panels = {
        "Before": windowed(before, (low, high)),
        "After": windowed(after, (low, high)),
        "Removed": windowed(before - after, ((low - high) / 2, (high - low) / 2)),
    }
    height, width = before.shape
    picture = Image.new("L", (len(panels) * width, height))
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(max(10, width // 26))
    for place, (title, panel) in enumerate(panels.items()):
        picture.paste(panel, (place * width, 0))
        pen.text((place * width + 12, 8), title, fill=255, font=font)
    return _encoded(picture, "PNG")


def _encoded(picture: Image.Image, kind: str) -> bytes:
    stream = BytesIO()
    picture.save(stream, kind)
    return stream.getvalue()
