"""`gantrain metrics`."""

import json
import os
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass

from gantrain.cli.options import ModelOptions
from gantrain.config import flags
from gantrain.config.data import data_sources
from gantrain.config.flags import Overrides, flag, flag_name, integer, switch
from gantrain.config.machine import device_choice
from gantrain.config.settings import Settings
from gantrain.data.sources import Source
from gantrain.errors import UsageError
from gantrain.runs.folder import RunFolder
from gantrain.runtime import console


@dataclass(frozen=True, kw_only=True)
class Options(ModelOptions):
    all: bool = flag(False, switch, "Score every checkpoint of the run.")
    data: tuple[str, ...] = flag((), data_sources, "The real pictures. Default: the run's.")
    fake: tuple[str, ...] = flag((), data_sources, "Score these pictures, with no run.")
    num_images: int | None = flag(
        None, integer(2), "How many samples. Default: 1000, or all of --fake."
    )
    num_reals: int | None = flag(
        None,
        integer(2),
        "How many real pictures. Default: 5 for a sample, up to 5,000; or as many.",
    )
    extractor: str | None = flag(
        None, flags.path, "dinov2, inception or a weights file. Default: the run's, or dinov2."
    )
    image_size: int | None = flag(
        None, integer(8, 1024), "With --fake: the side that both are brought to. Default: theirs."
    )
    nearest: str | None = flag(
        None, flags.path, "A new .png file, for samples above their nearest real pictures."
    )
    json: bool = flag(False, switch, "Print JSON, for programs.")
    device: str = flag("auto", device_choice, "cpu, mps, cuda or cuda:1.")
    num_workers: int | None = flag(None, integer(0, 1024), "Processes that decode pictures.")
    cache_dir: str | None = flag(None, flags.path, "Holds decoded pictures and real features.")
    cache_gb: float = flag(Settings.cache_gb, flags.not_negative, "Disk for decoded pictures.")
    clear_fid_cache: bool = flag(False, switch, "Compute the real features anew.")


def run(overrides: Overrides) -> None:
    options = Options(**overrides)
    _check(options, overrides)

    from gantrain.cli.scoring import score_checkpoints, score_folders

    # Programs read JSON alone on stdout. All else that is said goes to stderr.
    with redirect_stdout(sys.stderr if options.json else sys.stdout):
        results = score_folders(options) if options.fake else score_checkpoints(options)
    if options.json:
        console.info(json.dumps(results, indent=2))


def _check(options: Options, overrides: Overrides) -> None:
    """What can be refused before torch is imported."""
    if options.fake and not options.data:
        raise UsageError("--fake needs real pictures to compare with. Give them as --data.")
    if options.image_size and not options.fake:
        raise UsageError("--image-size goes with --fake: a run is scored at its own size. Drop it.")
    for one, other in (
        *(("fake", "all"), ("fake", "load_from"), ("fake", "name")),
        *(("all", "load_from"), ("all", "nearest")),
    ):
        if all(
            overrides.get(name) is not None and overrides[name] is not False
            for name in (one, other)
        ):
            raise UsageError(
                f"{flag_name(one)} and {flag_name(other)} don't go together. Drop one."
            )
    if options.extractor == "none":
        raise UsageError("Scores need a network. Pass --extractor dinov2, inception or a file.")
    if options.nearest and os.path.lexists(options.nearest):
        raise UsageError(f"{options.nearest} exists. Choose another --nearest.")
    for name in ("data", "fake"):
        for location in getattr(options, name):
            try:
                Source.at(location)
            except UsageError as error:
                raise UsageError(str(error).replace("--data", flag_name(name), 1)) from None
    if not options.fake and options.load_from is None:
        RunFolder(options).checkpoints.require_some()
