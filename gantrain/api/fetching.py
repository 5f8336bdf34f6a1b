"""Downloading the pretrained networks, for machines that will be offline."""

import os
from dataclasses import dataclass
from pathlib import Path

from gantrain.config import flags
from gantrain.config.flags import flag, flag_name
from gantrain.config.method import DEFAULT_BACKBONE
from gantrain.config.schedule import ScheduleSettings
from gantrain.errors import UsageError
from gantrain.runtime.files import write_atomically


@dataclass(frozen=True, kw_only=True)
class FetchOptions:
    backbone: str = flag(DEFAULT_BACKBONE, flags.path, "A timm name, or none.")
    out: str | None = flag(None, flags.path, "Also write the backbone to this file.")
    extractor: str = flag(
        ScheduleSettings.extractor,
        flags.choice("dinov2", "inception", "none"),
        "The network that scores: dinov2, inception or none.",
    )
    extractor_out: str | None = flag(None, flags.path, "Also write the extractor to this file.")


def fetch(options: FetchOptions) -> dict[str, str]:
    """For each network that was fetched, the value to pass as that flag: its file, or its name."""
    for network, name in (("backbone", "out"), ("extractor", "extractor_out")):
        out = getattr(options, name)
        if out and os.path.lexists(out):
            raise UsageError(f"{out} exists. Choose another {flag_name(name)}.")
        if out and getattr(options, network) == "none":
            raise UsageError(f"--{network} none leaves nothing to write. Drop {flag_name(name)}.")
    if options.out and options.out == options.extractor_out:
        raise UsageError("--out and --extractor-out name the same file. Give each its own.")

    from gantrain.evaluation.extractors import weights_file
    from gantrain.networks.backbone.pretrained import as_file, load_pretrained

    fetched = {}
    if options.backbone != "none":
        pretrained = load_pretrained(options.backbone)
        if options.out:
            write_atomically(Path(options.out), as_file(pretrained))
        fetched["backbone"] = options.out or options.backbone
    if options.extractor != "none":
        path = weights_file(options.extractor)
        if options.extractor_out:
            write_atomically(Path(options.extractor_out), path.read_bytes())
        fetched["extractor"] = options.extractor_out or options.extractor
    return fetched
