"""Replaced by PictureRequest. This goes once the studio has moved."""

from dataclasses import dataclass
from typing import Any

from gantrain.errors import flag_name
from gantrain.inference.model import Picture
from gantrain.inference.request import PictureRequest
from gantrain.inference.selection import Selection, _Chain

DEFAULT_SPREAD = 0.3


@dataclass(frozen=True)
class PictureSpec:
    source: Any
    class_name: Any = None
    truncation: Any = None
    variation: Any = None
    spread: Any = DEFAULT_SPREAD
    mix_seed: Any = None
    mix_from: Any = None
    edits: Any = ()
    guide: Any = None

    @property
    def request(self) -> PictureRequest:
        source = self.source if isinstance(self.source, int) else self.source.path
        varied = {"around": source, "seeds": self.variation, "spread": self.spread}
        return PictureRequest.parse(
            **({"seeds": source} if self.variation is None else varied),
            class_=self.class_name,
            trunc_psi=self.truncation,
            mix_seeds=self.mix_seed,
            mix_from=None if self.mix_seed is None else self.mix_from,
            edit=self.edits,
        )

    @property
    def name(self) -> str:
        return Picture(self.request, self.source, self.variation, self.mix_seed).name

    def flags(self) -> list[str]:
        words = [w for k, v in self.request.flags.items() for w in (flag_name(k), str(v))]
        return words + ["--sheet"] * (self.mix_seed is not None)


def selection_of(model: Any, specs: Any) -> Selection:
    class Listed(Selection):
        def __getitem__(self, index: Any) -> Any:
            return specs[index]

    listed = Listed(model, PictureRequest())
    listed.sources = _Chain([range(len(specs))])
    return listed
