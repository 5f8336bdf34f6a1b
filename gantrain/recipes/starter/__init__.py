"""The trained weights that ship with gantrain, from which new `fast` runs start."""

import itertools
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from gantrain.runs import checkpoint

if TYPE_CHECKING:
    from gantrain.networks.backbone.features import Backbone

PATH = Path(__file__).with_name("fast.safetensors")


def read(backbone: "Backbone | None") -> checkpoint.Checkpoint:
    """Without the heads and codes that were learnt on other features than `backbone`'s."""
    from gantrain.networks.backbone.transformer import MAPS_OF_A_TRANSFORMER

    starter = checkpoint.read(PATH)
    theirs = starter.header.architecture["backbone"]["sha256"].split("+")
    pairs = zip(backbone.hashes if backbone else [], theirs, strict=False)
    shared = len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
    kept = ["generator_ema.", "discriminator.heads.0.", "discriminator.detail_heads.0."]
    if backbone and shared:
        maps = backbone.stages + MAPS_OF_A_TRANSFORMER * (shared - 1)
        kept += ["regularizers.", *(f"discriminator.heads.{n + 1}." for n in range(maps))]
    arrays = {name: x for name, x in starter.arrays.items() if name.startswith(tuple(kept))}
    return replace(starter, arrays=arrays)
