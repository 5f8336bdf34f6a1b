"""The flags that say what to draw, which `generate` and `interpolate` share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gantrain.cli.options import ModelOptions, seed_ranges
from gantrain.config import flags
from gantrain.config.data import data_sources
from gantrain.config.flags import Overrides, flag, flag_name
from gantrain.config.machine import device_choice
from gantrain.errors import UsageError

if TYPE_CHECKING:
    from gantrain.inference.model import Model
    from gantrain.inference.subjects import Subjects


@dataclass(frozen=True, kw_only=True)
class DrawingOptions(ModelOptions):
    seeds: tuple[range, ...] = flag((), seed_ranges, "Which pictures: 1,5,10-20.")
    latents: tuple[str, ...] = flag((), data_sources, "Files from `gantrain project`: a,b.")
    class_: str | None = flag(None, flags.text, "The seeds' class. Default: each in turn.")
    attn_data: str | None = flag(None, flags.path, "Guide maps: a folder, archive or picture.")
    trunc_psi: float | None = flag(
        None,
        flags.number("a number"),
        "Below 1, pictures are more typical and less varied. [0.75; for latents, 1]",
    )
    raw: bool = flag(False, flags.switch, "Use the generator as trained, not its average.")
    device: str = flag("auto", device_choice, "cpu, mps, cuda or cuda:1.")

    def __post_init__(self) -> None:
        if self.latents and self.class_ and not self.seeds:
            raise UsageError("A latent has its class already. Drop --class, or add --seeds.")
        if self.latents and self.raw:
            raise UsageError("Latents belong to the averaged generator. Drop --raw.")

    def subjects(self, model: "Model", seeds: Sequence[range] = ()) -> "Subjects":
        from gantrain.inference.subjects import Subjects

        return Subjects(
            model,
            seeds=seeds or self.seeds,
            latents=self.latents,
            class_name=self.class_,
            maps=self.attn_data,
            truncation=self.trunc_psi,
        )


def refuse_unused(overrides: Overrides, reason: str, *names: str) -> None:
    """No flag is accepted and then ignored."""
    for name in names:
        if overrides.get(name) not in (None, ()) and overrides[name] is not False:
            raise UsageError(f"{reason} has no use for {flag_name(name)}. Drop it.")
