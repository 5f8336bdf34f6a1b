"""`gantrain fetch`."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from gantrain.config import flags
from gantrain.config.flags import Overrides, flag, flag_name
from gantrain.config.method import DEFAULT_BACKBONE
from gantrain.config.settings import Settings
from gantrain.errors import UsageError
from gantrain.runtime import console
from gantrain.runtime.files import write_atomically


@dataclass(frozen=True, kw_only=True)
class Options:
    backbone: str = flag(DEFAULT_BACKBONE, flags.path, "A timm name, or none.")
    out: str | None = flag(None, flags.path, "Also write the backbone to this file, to carry.")
    extractor: str = flag(
        Settings.extractor,
        flags.choice("dinov2", "inception", "none"),
        "The network that scores: dinov2, inception or none.",
    )
    extractor_out: str | None = flag(None, flags.path, "Also write that to this file, to carry.")


def run(overrides: Overrides) -> None:
    options = Options(**overrides)
    for network, name in (("backbone", "out"), ("extractor", "extractor_out")):
        out = getattr(options, name)
        if out and os.path.lexists(out):
            raise UsageError(f"{out} exists. Choose another {flag_name(name)}.")
        if out and getattr(options, network) == "none":
            raise UsageError(f"--{network} none leaves nothing to write. Drop {flag_name(name)}.")
    if options.out and options.out == options.extractor_out:
        raise UsageError("--out and --extractor-out name one file. Give each its own.")

    from gantrain.evaluation.extractors import weights_file
    from gantrain.networks.backbone.pretrained import as_file, load_pretrained

    if options.backbone != "none":
        pretrained = load_pretrained(options.backbone)
        console.info(f"{options.backbone} is on this machine, which can now train offline.")
        if options.out:
            _write(options.out, as_file(pretrained), "--backbone")
    if options.extractor != "none":
        path = weights_file(options.extractor)
        console.info(f"{options.extractor} is on this machine, which can now score offline.")
        if options.extractor_out:
            _write(options.extractor_out, path.read_bytes(), "--extractor")


def _write(out: str, content: bytes, flag_to_pass: str) -> None:
    write_atomically(Path(out), content)
    console.info(f"On another machine, pass {flag_to_pass} {shlex.quote(out)}")
