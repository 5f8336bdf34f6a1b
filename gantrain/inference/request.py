"""Which pictures to make: the one request of the commands, Python, the studio and the web page.

Its parsers take a flag's text or Python's objects. It needs no model, and imports no torch.
"""

import operator
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Protocol, runtime_checkable

from pydantic import Field, PositiveInt

from gantrain.config.data_sources import data_sources
from gantrain.config.flags import Flags, Probability, flag, flags_of, path

MAX_SEED = 2**32 - 1
_MAX_EDIT = 100


@runtime_checkable
class Projected(Protocol):
    """The result of a projection, which may stand for a seed."""

    @property
    def latent(self) -> Any: ...
    @property
    def metadata(self) -> Mapping[str, str]: ...


Seeds = range | str | Projected  # Text is the path of a latent file.
Edits = tuple[tuple[int, float], ...]  # a direction's number, and standard deviations along it


def _seed_ranges(value: Any) -> tuple[range, ...]:
    try:
        return tuple(_checked(part) for item in _items(value) for part in _ranges(item))
    except (TypeError, ValueError):
        raise ValueError(f"seeds from 0 to {MAX_SEED}, such as 1,5,10-20") from None


def _items(value: Any) -> Iterable[Any]:
    is_one = isinstance(value, str) or (isinstance(value, range) and value.step == 1)
    return value if isinstance(value, Iterable) and not is_one else [value]


def _ranges(item: Any) -> Iterator[range]:
    if isinstance(item, str):
        for part in item.strip("[]()").split(","):
            first, last = map(int, part.split("-") if "-" in part else (part, part))
            yield range(first, last + 1)
    else:
        yield item if isinstance(item, range) else range(item, operator.index(item) + 1)


def _checked(seeds: range) -> range:
    if not (0 <= seeds.start < seeds.stop <= MAX_SEED + 1 and seeds.step == 1):
        raise ValueError
    return seeds


def _seeds_or_latents(value: Any) -> tuple[Seeds, ...]:
    parts: list[Seeds] = []
    for item in _items(value):
        if isinstance(item, os.PathLike) or (isinstance(item, str) and _is_path(item)):
            parts.append(path(item))
        elif not isinstance(item, int) and isinstance(item, Projected):
            parts.append(item)
        elif not isinstance(item, range) or item:
            parts += _seed_ranges([item])
    return tuple(parts)


def _is_path(text: str) -> bool:
    return bool(re.search(r"\.[A-Za-z]+$|[/\\]", text))


def _seed_or_latent(value: Any) -> Seeds:
    parts = _seeds_or_latents([value])
    if len(parts) != 1 or (isinstance(parts[0], range) and len(parts[0]) > 1):
        raise ValueError("one seed, or the path of a latent file")
    return parts[0]


def _path_or_tensor(value: Any) -> Any:
    return value if hasattr(value, "requires_grad") else path(value)


def _edits(value: Any) -> Edits:
    try:
        if isinstance(value, str):
            typed = (part.split(":") for part in value.split(","))
            value = [(int(index), amount) for index, amount in typed]
        pairs = value.items() if isinstance(value, Mapping) else value
        edits = tuple((operator.index(index), float(amount)) for index, amount in pairs)
        if all(index >= 0 and abs(amount) <= _MAX_EDIT for index, amount in edits):
            return edits
    except (TypeError, ValueError):
        pass
    raise ValueError(f"directions with amounts up to {_MAX_EDIT}, such as 0:+2,3:-1")


@dataclass(frozen=True, kw_only=True)
class PictureRequest(Flags):
    """Sources, and what is done to each: truncation, variation, style mixing, edits, scale."""

    seeds: tuple[Seeds, ...] = flag((), _seeds_or_latents, "Which pictures: 1,5,10-20.")
    latents: tuple[str, ...] = flag(
        (), data_sources, "Files from `gantrain project`, .npy or .npz of z or w, or folders: a,b."
    )
    class_: str | None = flag(None, help="The seeds' class. Default: each in turn.")
    guides: Any = flag(
        None, _path_or_tensor, "Guides: a folder, archive or picture.", alias="attn_data"
    )
    trunc_psi: float = flag(1.0, help="Below 1, pictures are more typical and less varied.")
    around: Seeds | None = flag(
        None, _seed_or_latent, "Variations of this seed or latent file. --seeds then numbers them."
    )
    spread: Probability = flag(
        0.3, help="How far variations go: 0 is the same, 1 unrelated.", needs="around"
    )
    mix_seeds: tuple[range, ...] = flag(
        (), _seed_ranges, "Each picture's coarse styles, with the fine ones of each of these seeds."
    )
    mix_from: PositiveInt | None = flag(
        None, help="The first fine style. Default: the middle.", needs="mix_seeds"
    )
    edit: Edits = flag(
        (), _edits, "Move along `gantrain directions`, in standard deviations: 0:+2,3:-1."
    )
    scale: Annotated[int, Field(ge=1, le=512)] = flag(
        1, help="Enlarge N times; pixel art keeps hard edges.", instead_of=("image_size", "size")
    )

    @property
    def flags(self) -> dict[str, Any]:
        """Those that make `gantrain generate` repeat this request."""
        values = {name: getattr(self, name) for name in flags_of(PictureRequest)}
        values = {name: x for name, x in values.items() if x != getattr(PictureRequest, name)}
        typed = {
            "seeds": format_seeds(self.seeds),
            "around": format_seeds([self.around or ""]),
            "mix_seeds": format_seeds(self.mix_seeds),
            "edit": format_edits(self.edit),
        }
        return {name: typed.get(name, value) for name, value in values.items()}


def format_seeds(parts: Iterable[Seeds]) -> str:
    def typed(seeds: range) -> str:
        return f"{seeds[0]}-{seeds[-1]}" if len(seeds) > 1 else str(seeds[0])

    return ",".join(typed(part) if isinstance(part, range) else str(part) for part in parts)


def format_edits(edits: Edits) -> str:
    return ",".join(f"{index}:{float(amount):+}".removesuffix(".0") for index, amount in edits)
