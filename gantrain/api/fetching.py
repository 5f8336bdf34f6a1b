"""Downloading the pretrained networks, for machines that will be offline."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gantrain.config import flags
from gantrain.config.flags import Flags, flag
from gantrain.errors import UsageError, setting
from gantrain.recipes.presets import PRESETS
from gantrain.runtime.files import write_atomically


@dataclass(frozen=True, kw_only=True)
class FetchOptions(Flags):
    backbone: str | None = flag(None, flags.path, "A timm name, or none. Default: every preset's.")
    out: str | None = flag(None, flags.path, "Also write the backbone to this file.")
    extractor: Literal["dinov2", "inception", "none"] = flag(
        "dinov2", help="The network that scores: dinov2, inception or none."
    )
    extractor_out: str | None = flag(None, flags.path, "Also write the extractor to this file.")

    def __post_init__(self) -> None:
        for network, name in (("backbone", "out"), ("extractor", "extractor_out")):
            out = getattr(self, name)
            if out and os.path.lexists(out):
                raise UsageError(f"{out} exists. Choose another {setting(name)}.")
            if out and getattr(self, network) == "none":
                raise UsageError(
                    f"{setting(network, 'none')} leaves nothing to write. Drop {setting(name)}."
                )
        if self.out and self.out == self.extractor_out:
            raise UsageError(
                f"{setting('out')} and {setting('extractor_out')} name the same file. "
                "Give each its own."
            )


def fetch(options: FetchOptions) -> dict[str, str]:
    """For each network that was fetched, the value to pass as that flag: its file, or its name."""
    from gantrain.evaluation.extractors import weights_file
    from gantrain.networks.backbone.pretrained import as_file, load_pretrained

    fetched = {}
    if options.backbone != "none":
        # The largest preset's includes the others'. A cluster's login node has no GPU to tell by.
        load_pretrained(options.backbone or PRESETS["quality"].backbone)
        backbone = options.backbone or PRESETS["laptop"].backbone
        if options.out:
            write_atomically(Path(options.out), as_file(load_pretrained(backbone)), overwrite=False)
        fetched["backbone"] = options.out or backbone
    if options.extractor != "none":
        path = weights_file(options.extractor)
        if options.extractor_out:
            write_atomically(Path(options.extractor_out), path.read_bytes(), overwrite=False)
        fetched["extractor"] = options.extractor_out or options.extractor
    return fetched
