"""The description of one picture, which commands, Python and the studio all generate from."""

from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from gantrain.inference.reading import GuideMap
from gantrain.inference.sampler import Latent
from gantrain.runs import checkpoint

SEED_TRUNCATION = 0.75
DEFAULT_SPREAD = 0.3

Edits = tuple[tuple[int, float], ...]  # a direction's number, and standard deviations along it


@dataclass(frozen=True, eq=False)
class NamedLatent:
    """A projected latent. Its pictures are written under its name."""

    name: str
    latent: Latent
    path: Path | None = None

    @property
    def digest(self) -> str:
        parts = self.latent._asdict().items()
        return checkpoint.digest({k: x.cpu().numpy() for k, x in parts if x is not None})[:16]


Source = int | NamedLatent  # a seed, or a projected latent


@dataclass(frozen=True)
class PictureSpec:
    """A source, and what is done to it: truncation, variation, style mixing, then edits."""

    source: Source
    class_name: str | None = None  # By default, seeds take the classes in turn.
    truncation: float | None = None
    variation: int | None = None  # the seed of a variation of the source
    spread: float = DEFAULT_SPREAD  # of that variation: 0 is the source, and 1 is unrelated
    mix_seed: int | None = None  # gives the styles from `mix_from` on
    mix_from: int | None = None
    edits: Edits = ()
    guide: GuideMap | Tensor | None = None

    @property
    def psi(self) -> float:
        """The truncation. By default a projected latent has none, and so matches its picture."""
        default = SEED_TRUNCATION if isinstance(self.source, int) else 1.0
        return default if self.truncation is None else self.truncation

    @property
    def name(self) -> str:
        name = f"seed_{self.source}" if isinstance(self.source, int) else self.source.name
        name += "" if self.variation is None else f"_variation_{self.variation}"
        return name + ("" if self.mix_seed is None else f"_mix_{self.mix_seed}")

    @property
    def seed(self) -> int:
        """What to give --seeds for this picture. A latent that is not varied has none."""
        seed = self.source if self.variation is None else self.variation
        assert isinstance(seed, int)
        return seed

    @property
    def caption(self) -> str:
        source = self.source if self.variation is None else self.variation
        caption = str(source) if isinstance(source, int) else source.name
        return caption + ("" if self.mix_seed is None else f" x {self.mix_seed}")

    def flags(self) -> list[str]:
        """The words that make `gantrain generate` repeat this picture, given its guide map."""
        if isinstance(self.source, int):
            source_flag, source = "--seeds", str(self.source)
        else:
            source_flag, source = "--latents", str(self.source.path or f"{self.name}.safetensors")
        values: dict[str, object] = {source_flag: source}
        if self.variation is not None:
            values = {"--around": source, "--spread": self.spread, "--seeds": self.variation}
        has_seed = isinstance(self.source, int) or self.mix_seed is not None
        values |= {
            "--class": self.class_name if has_seed else None,
            "--trunc-psi": self.truncation,
            "--edit": format_edits(self.edits) or None,
            "--mix-seeds": self.mix_seed,
            "--mix-from": None if self.mix_seed is None else self.mix_from,
        }
        words = []
        for flag, value in values.items():
            if value is not None:
                words += [f"{flag}={value}"] if str(value).startswith("-") else [flag, str(value)]
        return words + ["--sheet"] * (self.mix_seed is not None)  # A sheet has no headings.


def format_edits(edits: Edits) -> str:
    return ",".join(f"{index}:{float(amount):+}".removesuffix(".0") for index, amount in edits)
