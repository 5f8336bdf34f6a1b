"""The flags of `gantrain metrics`, which are also the keywords of `gantrain.score`."""

import os
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat

from gantrain.config import flags
from gantrain.config.data import DataSettings
from gantrain.config.data_sources import data_sources
from gantrain.config.flags import Flags, flag
from gantrain.config.location import checkpoint_choice
from gantrain.config.machine import device_choice
from gantrain.config.method import recipe_choice
from gantrain.config.size import Size
from gantrain.data.sources import open_source
from gantrain.errors import UsageError, setting
from gantrain.evaluation.run_list import RunList
from gantrain.runs.folder import RunFolder

DEFAULT_SAMPLES = 1000
PROTOCOL_SAMPLES = 50_000
MAX_DEFAULT_REALS = 5000

_Count = Annotated[int, Field(ge=2)]
_CONFLICTS = {
    "fake": ("all", "load_from", "name", "recipe"),
    "all": ("load_from", "nearest"),
    "protocol": ("num_images", "num_reals"),
    "utility": ("all", "fake", "protocol", "num_reals", "nearest", "clear_fid_cache"),
}


def _extractor(value: Any) -> str:
    if value == "none":
        raise ValueError("dinov2, inception or a weights file")
    return flags.path(value)


def any_size(value: Any) -> int | str:
    """Unlike a model, a folder of pictures may be scored at sides down to 8."""
    parts = value if isinstance(value, tuple | list) else str(value).lower().split("x")
    try:
        sides = [flags.validate(Annotated[int, Field(ge=8, le=2048)], part) for part in parts]
        width, height = sides * 2 if len(sides) == 1 else sides
    except ValueError:
        raise ValueError("a side from 8 to 2048, or WIDTHxHEIGHT such as 160x90") from None
    return Size(width, height).stored


@dataclass(frozen=True, kw_only=True)
class EvaluatorOptions(Flags):
    """Which checkpoint's samples are compared with which real pictures, and how."""

    load_from: int | str | None = flag(
        None, checkpoint_choice, "A checkpoint's number or path, or best. Default: the newest."
    )
    recipe: str | type | None = flag(
        None, recipe_choice, "module:Class, for a run whose recipe is not installed."
    )
    data: tuple[str, ...] = flag((), data_sources, "The real pictures. Default: the run's.")
    extractor: str | None = flag(
        None, _extractor, "dinov2, inception or a weights file. Default: the run's, or dinov2."
    )
    device: str = flag("auto", device_choice, "cpu, mps, cuda or cuda:1.")
    num_workers: Annotated[int, Field(ge=0, le=1024)] | None = flag(
        None, help="Processes that decode pictures."
    )
    cache_dir: str | None = flag(None, flags.path, "Holds decoded pictures and real features.")
    cache_gb: NonNegativeFloat = flag(DataSettings.cache_gb, help="Disk for decoded pictures.")

    @property
    def data_overrides(self) -> dict[str, Any]:
        names = ("data", "num_workers", "cache_dir", "cache_gb")
        return {name: value for name in names if (value := getattr(self, name)) not in (None, ())}


@dataclass(frozen=True, kw_only=True)
class ScoreOptions(EvaluatorOptions, RunList):
    all: bool = flag(False, help="Score every checkpoint of the run.")
    fake: tuple[str, ...] = flag(
        (), data_sources, "Score these pictures, with no run.", needs="data"
    )
    protocol: Literal["fid50k"] | None = flag(
        None, help="fid50k: FID as papers report it (NVIDIA's fid50k_full)."
    )
    num_images: _Count | None = flag(
        None, help="How many samples. Default: 1000, or all of --fake."
    )
    num_reals: _Count | None = flag(
        None, help="How many reals. Default: 5 per sample, up to 5,000; or one each."
    )
    image_size: int | str | None = flag(
        None,
        any_size,
        "With --fake: resize both to this, such as 64 or 160x90. Default: theirs.",
        needs="fake",
    )
    utility: bool = flag(False, help="Test whether synthetic data helps a classifier.")
    test_data: tuple[str, ...] = flag(
        (),
        data_sources,
        "Labelled pictures to test on. Default: the held-out split.",
        needs="utility",
    )
    judge: str | None = flag(
        None, flags.path, "The classifier's frozen network: a timm name or a file.", needs="utility"
    )
    nearest: str | None = flag(
        None, flags.path, "A new .png file, for samples above their nearest real pictures."
    )
    out: str | None = flag(None, flags.path, "A new .json or .csv file, for the scores.")
    clear_fid_cache: bool = flag(False, help="Recompute the cached real features.")

    def __post_init__(self) -> None:
        """Refuse what can be refused before torch is imported."""
        given = {name for name in self.given if getattr(self, name) is not False}
        for name, others in _CONFLICTS.items():
            if name in given and (other := min(given.intersection(others), default=None)):
                raise UsageError(
                    f"{setting(name)} and {setting(other)} don't go together. Drop one."
                )
        if self.protocol and self.extractor == "dinov2":
            raise UsageError(
                f"{setting('protocol', self.protocol)} uses Inception. Drop {setting('extractor')}."
            )
        if self.nearest and os.path.lexists(self.nearest):
            raise UsageError(f"{self.nearest} exists. Choose another {setting('nearest')}.")
        for name in ("data", "fake", "test_data"):
            for location in getattr(self, name):
                open_source(location, setting(name))
        if not self.fake:
            self._check_runs()

    def _check_runs(self) -> None:
        locations = self.locations()
        is_file = isinstance(self.load_from, str) and self.load_from != "best"
        if len(locations) > 1 and (self.nearest or self.utility or is_file):
            what = setting("nearest" if self.nearest else "utility")
            what = f"A path as {setting('load_from')}" if is_file else what
            raise UsageError(f"{what} is for one run, and {setting('name')} gives several.")
        for location in () if is_file else locations:
            RunFolder(location).checkpoints.require_some()
