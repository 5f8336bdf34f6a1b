"""The flags that choose pictures, which `generate`, `interpolate` and `directions` share."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gantrain.cli.options import ModelOptions, seed_ranges
from gantrain.config import flags
from gantrain.config.data import data_sources
from gantrain.config.flags import flag
from gantrain.config.machine import device_choice
from gantrain.errors import UsageError

if TYPE_CHECKING:
    from gantrain.inference.model import Model
    from gantrain.inference.selection import Selection

_MAX_EDIT = 100


def seed_or_file(value: Any) -> int | str:
    typed = flags.path(value)
    if not re.fullmatch(r"[0-9,\s-]+", typed):
        return typed
    try:
        return flags.integer(0, 2**32 - 1)(typed)
    except ValueError:
        raise ValueError("one seed, or the path of a latent file") from None


def edits(value: Any) -> tuple[tuple[int, float], ...]:
    try:
        pairs = (part.split(":") for part in str(value).split(","))
        parsed = tuple((int(index), float(amount)) for index, amount in pairs)
    except ValueError:
        parsed = ((0, math.nan),)
    if not all(index >= 0 and abs(amount) <= _MAX_EDIT for index, amount in parsed):
        raise ValueError(f"directions with amounts up to {_MAX_EDIT}, such as 0:+2,3:-1")
    return parsed


@dataclass(frozen=True, kw_only=True)
class SourceOptions(ModelOptions):
    seeds: tuple[range, ...] = flag((), seed_ranges, "Which pictures: 1,5,10-20.")
    latents: tuple[str, ...] = flag(
        (), data_sources, "Files from `gantrain project`, or NVIDIA's projected .npz: a,b."
    )
    class_: str | None = flag(None, flags.text, "The seeds' class. Default: each in turn.")
    attn_data: str | None = flag(None, flags.path, "Guide maps: a folder, archive or picture.")
    trunc_psi: float | None = flag(
        None,
        flags.number("a number"),
        "Below 1, pictures are more typical and less varied. Python and ONNX default to 1. "
        "[0.75; for latents, 1]",
    )
    device: str = flag("auto", device_choice, "cpu, mps, cuda or cuda:1.")

    def __post_init__(self) -> None:
        if self.latents and self.class_ and not self.seeds:
            raise UsageError("A latent has its class already. Drop --class, or add --seeds.")

    def selection(self, model: "Model", seeds: Sequence[range] = ()) -> "Selection":
        """`seeds` replaces --seeds."""
        from gantrain.inference.latent_file import read_latents
        from gantrain.inference.selection import Selection
        from gantrain.inference.spec import PictureSpec

        return Selection(
            PictureSpec(0, self.class_, self.trunc_psi),
            seeds or self.seeds,
            read_latents([Path(path) for path in self.latents], model),
            maps=model.guide_maps(self.attn_data),
        )


@dataclass(frozen=True, kw_only=True)
class PictureOptions(SourceOptions):
    around: int | str | None = flag(
        None, seed_or_file, "Variations of this seed or latent file. --seeds then numbers them."
    )
    spread: float | None = flag(
        None, flags.probability, "How far variations go: 0 is the same, 1 unrelated. [0.3]"
    )
    edit: tuple[tuple[int, float], ...] = flag(
        (), edits, "Move along `gantrain directions`, in standard deviations: 0:+2,3:-1."
    )
    scale: int = flag(1, flags.integer(1, 512), "Enlarge N times; pixel art keeps hard edges.")
    raw: bool = flag(False, flags.switch, "Use the generator as trained, not its EMA.")

    def __post_init__(self) -> None:
        super().__post_init__()
        around_latent = isinstance(self.around, str)
        if self.spread is not None and self.around is None:
            raise UsageError("--spread does nothing without --around. Add that.")
        if self.latents and self.around is not None:
            raise UsageError("--around varies one picture. Give it the latent, and drop --latents.")
        if around_latent and self.class_:
            raise UsageError("A latent has its class already. Drop --class.")
        if (self.latents or around_latent) and self.raw:
            raise UsageError("Latents belong to the EMA generator. Drop --raw.")

    def selection(self, model: "Model", seeds: Sequence[range] = ()) -> "Selection":
        from gantrain.inference.latent_file import read_latent

        plain, around = super().selection(model, seeds), self.around
        spread = plain.template.spread if self.spread is None else self.spread
        return replace(
            plain,
            template=replace(plain.template, spread=spread, edits=self.edit),
            around=read_latent(Path(around), model) if isinstance(around, str) else around,
        )
