"""The width and height of pictures."""

import math
import re
from typing import Any, NamedTuple

MIN_SIDE, MAX_SIDE, MAX_ASPECT = 16, 2048, 8


class Size(NamedTuple):
    width: int
    height: int

    @classmethod
    def of(cls, size: int | str | tuple[int, int]) -> "Size":
        """From a square's side, the text "160x90", or (width, height)."""
        if isinstance(size, tuple | list):
            return cls(*size)
        width, _, height = str(size).partition("x")
        return cls(int(width), int(height or width))

    @property
    def area(self) -> int:
        return self.width * self.height

    @property
    def stored(self) -> int | str:
        """As the `image_size` setting holds it."""
        return self.width if self.width == self.height else str(self)

    def halved(self, times: int) -> "Size":
        return Size(*(math.ceil(side / 2**times) for side in self))

    def nearest_supported(self) -> "Size":
        long, short = max(*self, 1), max(min(self), 1)
        scale = min(MAX_SIDE / long, max(1, MIN_SIDE / short))
        long = round(long * scale)
        short = max(round(short * scale), math.ceil(long / MAX_ASPECT), MIN_SIDE)
        return Size(long, short) if self.width >= self.height else Size(short, long)

    def __str__(self) -> str:
        return str(self.width) if self.width == self.height else f"{self.width}x{self.height}"


def _parse_size(value: Any) -> Size:
    text = "x".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
    match = re.fullmatch(r"\s*([0-9]{1,9})(?:\.0)?(?:\s*[xX\u00d7,]\s*([0-9]{1,9}))?\s*", text)
    if not match:
        raise ValueError("a side such as 96, or a width and a height such as 160x90")
    return Size(int(match[1]), int(match[2] or match[1]))


def image_size(value: Any) -> int | str:
    size = _parse_size(value)
    if (nearest := size.nearest_supported()) != size:
        raise ValueError(
            f"{MIN_SIDE} to {MAX_SIDE} px a side and at most {MAX_ASPECT}:1, such as {nearest}"
        )
    return size.stored


def cell_size(value: Any) -> int | str:
    size = _parse_size(value)
    if min(size) < 4:
        raise ValueError("a cell of 4 px or more a side, such as 32x48")
    return size.stored
