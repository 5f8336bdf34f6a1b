"""The flags of every command but `train`, whose flags are the run's settings."""

import re
from dataclasses import dataclass
from typing import Any

from gantrain import flags
from gantrain.config import Place, checkpoint_choice, device_choice
from gantrain.flags import flag
from gantrain.recipes import RECIPES

_LARGEST_SEED = 2**32 - 1


def seed_ranges(value: Any) -> tuple[range, ...]:
    ranges = []
    for part in str(value).strip("[]()").split(","):
        match = re.fullmatch(r"\s*([0-9]{1,10})(?:\s*-\s*([0-9]{1,10}))?\s*", part)
        if not match or not int(match[1]) <= int(match[2] or match[1]) <= _LARGEST_SEED:
            raise ValueError(f"seeds and rising ranges up to {_LARGEST_SEED}, such as 1,5,10-20")
        ranges.append(range(int(match[1]), int(match[2] or match[1]) + 1))
    return tuple(ranges)


@dataclass(frozen=True, kw_only=True)
class ModelOptions(Place):
    load_from: int | str | None = flag(
        None, checkpoint_choice, "A checkpoint's number or path. Default: the newest."
    )


@dataclass(frozen=True, kw_only=True)
class GenerateOptions(ModelOptions):
    seeds: tuple[range, ...] = flag((), seed_ranges, "One picture for each: 1,5,10-20.")
    trunc_psi: float = flag(
        0.75, flags.number("a number"), "Below 1, pictures are more typical and less varied."
    )
    out: str | None = flag(None, flags.path, "A folder, or a .png file for a grid.")
    num_image_tiles: int = flag(8, flags.whole(1), "Without --seeds: the side of the grid.")
    device: str = flag("auto", device_choice, "cpu, mps, cuda or cuda:1.")


@dataclass(frozen=True, kw_only=True)
class InfoOptions(ModelOptions):
    json: bool = flag(False, flags.switch, "Print JSON, for programs.")


@dataclass(frozen=True, kw_only=True)
class FetchOptions:
    backbone: str = flag(RECIPES["fast"].defaults["backbone"], flags.path, "A timm name.")
    out: str | None = flag(None, flags.path, "Also write the weights to this file, to carry.")
