"""Pictures as upright RGB."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from sateen.cli._errors import CommandError, first_line

# Pillow knows more, but hands some of them, such as EPS, to outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "GIF", "BMP", "PPM")


def images_in(folder: Path) -> list[Path]:
    """The pictures in a folder and below it, by name. Hidden files and other kinds are left out."""
    suffixes = {each for each, kind in Image.registered_extensions().items() if kind in _FORMATS}
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in suffixes
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )


def open_image(path: Path) -> Image.Image:
    """The picture as a viewer shows it: turned by its EXIF tag, and on white if transparent."""
    Image.init()
    try:
        with Image.open(path, formats=[each for each in _FORMATS if each in Image.OPEN]) as file:
            image = ImageOps.exif_transpose(file)
    except FileNotFoundError:
        raise CommandError(
            f"there is no file {path}; this model takes the path of an image, or none for a sample"
        ) from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise CommandError(
            f"cannot read {path} as an image ({first_line(error)}); use a JPEG or PNG file"
        ) from None
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow's conversion would clip to white
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    white = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")


def sample_image() -> Image.Image:
    """A wall clock: simple to draw, and one of ImageNet's classes."""
    centre = 224
    image = Image.new("RGB", (2 * centre, 2 * centre), "tan")
    draw = ImageDraw.Draw(image)

    def at(minute: float, radius: float) -> tuple[float, float]:
        angle = minute / 60 * math.tau
        return centre + radius * math.sin(angle), centre - radius * math.cos(angle)

    draw.ellipse((34, 34, 414, 414), fill="ivory", outline="black", width=14)
    for minute in range(60):
        draw.line((at(minute, 158), at(minute, 170)), "black", width=2 if minute % 5 else 5)
    for hour in range(1, 13):
        draw.text(at(5 * hour, 132), str(hour), "black", anchor="mm", font_size=38)
    for minute, length, width in ((51, 80, 11), (10, 120, 7), (36, 140, 2)):
        draw.line((at(minute, -18), at(minute, length)), "black", width=width)
    return image
