"""The settings that decide a picture's pixels."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from gantrain.config.data import AUTO, DataSettings, stored_data_settings
from gantrain.config.data_ranges import format_ranges, parse_ranges
from gantrain.config.flags import flags_of
from gantrain.config.guides import COLOUR, HALVES, MASK
from gantrain.config.size import Size

GUIDE_PREFIX = "map_"  # Guide maps have value ranges of their own in the same setting.


@dataclass(frozen=True)
class Preprocessing:
    image_size: int | str | tuple[int, int]
    fit: str = "crop"
    greyscale: bool = False
    transparent: bool = False
    random_crops: bool = False  # --dataset-aug-prob needs the uncropped picture too.
    is_guide: bool = False
    crop_size: int | None = None
    cut: int | str | None = None
    value_range: str = AUTO
    pixel_art: bool = False
    find_grid: bool = False  # Undo the enlargement of pixel art.
    palette: tuple[tuple[int, ...], ...] = ()  # in the picture's channels
    map_colours: tuple[str, ...] = ()
    guide_kind: str = AUTO
    surveys: bool = False  # What kind of guide it is takes the place of its pixels.
    half: str | None = None  # of a side-by-side pair
    half_if_wide: bool = False  # A trained model may be given pairs, or single pictures.

    @classmethod
    def of(cls, settings: DataSettings) -> "Preprocessing":
        declared = flags_of(DataSettings).items()
        return cls(
            **{name: getattr(settings, name) for name, flag in declared if flag.cached},
            half=HALVES.get(settings.guides or ""),
            random_crops=settings.dataset_aug_prob > 0,
            # A map may show another grid than its picture, and the two must stay aligned.
            find_grid=settings.pixel_art and not settings.guides,
            palette=tuple(map(tuple, settings.palette_colours)) if settings.pixel_art else (),
        )

    @classmethod
    def of_checkpoint(
        cls, stored: Mapping[str, Any], size: int | tuple[int, int], channels: int
    ) -> "Preprocessing":
        """For whole pictures, from a header's settings and its generator's size and channels."""
        settings = stored_data_settings(
            stored,
            image_size=Size.of(size).stored,
            greyscale=channels < 3,
            transparent=channels in (2, 4),
            crop_size=None,
            cut=None,
            dataset_aug_prob=0.0,
        )
        return replace(cls.of(settings), half_if_wide=True)

    def of_guides(self) -> "Preprocessing":
        half, is_grey = self.half and HALVES[self.half], self.guide_kind != COLOUR
        return replace(
            self, greyscale=is_grey, transparent=False, is_guide=True, palette=(), half=half
        )

    @property
    def key(self) -> str:
        """Identifies the pixels in caches and scores, so old settings must keep their text."""
        newer = {
            "crop_size": self.crop_size,
            "cut": self.cut,
            "ranges": self.ranges,
            "pixel_art": self.pixel_art,
            "find_grid": self.find_grid,
            "palette": self.palette,
            "map_colours": self.is_guide and self.map_colours,
            "guide_kind": self.is_guide and self.guide_kind != MASK and self.guide_kind,
            "surveys": self.surveys,
            "half": self.half,
        }
        return (
            f"Framing(size={self.size}, fit={self.fit!r}, greyscale={self.greyscale}, "
            f"transparent={self.transparent}, random_crops={self.random_crops}, "
            f"is_guide={self.is_guide})"
        ) + "".join(f" {name}={value}" for name, value in newer.items() if value)

    @property
    def cache_key(self) -> str:
        """The palette is applied after the cache, and each cached picture records its range."""
        return replace(self, value_range=AUTO, palette=()).key

    @property
    def size(self) -> Size:
        return Size.of(self.image_size)

    @property
    def mode(self) -> str:
        return ("L" if self.greyscale else "RGB") + ("A" if self.transparent else "")

    @property
    def is_hard(self) -> bool:
        """Whether resizing must not blend. Between two classes' colours may lie a third's."""
        return self.pixel_art or (self.is_guide and len(self.map_colours) > 2)

    @property
    def padding(self) -> int | str:
        is_dark = self.is_guide and (self.guide_kind == MASK or self.map_colours)
        return 0 if self.transparent or is_dark else "white"

    @property
    def needs_exact_pixels(self) -> bool:
        has_classes = self.is_guide and (self.surveys or self.map_colours)
        return bool(self.pixel_art or self.cut or has_classes)

    @property
    def picture_bytes(self) -> int:
        return self.size.area * len(self.mode)

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """Black and white for each kind of deep sample, with "" for all other kinds."""
        return {
            kind.removeprefix(GUIDE_PREFIX): bounds
            for kind, bounds in parse_ranges(self.value_range).items()
            if kind.startswith(GUIDE_PREFIX) == self.is_guide
        }

    def with_ranges(self, ranges: Mapping[str, tuple[float, float]]) -> "Preprocessing":
        added = {GUIDE_PREFIX * self.is_guide + kind: bounds for kind, bounds in ranges.items()}
        return replace(self, value_range=format_ranges(parse_ranges(self.value_range) | added))

    @property
    def stored_scale(self) -> float:
        """With --crop-size, pictures are reduced once, so that a crop needs no resizing."""
        assert self.crop_size
        return 1.0 if self.pixel_art else min(1.0, max(self.size) / self.crop_size)

    @property
    def window(self) -> Size:
        """With --crop-size, the size of a crop in a stored picture."""
        assert self.crop_size
        scale = self.crop_size * self.stored_scale / max(self.size)
        return Size(*(max(1, round(side * scale)) for side in self.size))
