"""`gantrain fetch`."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from gantrain import console, flags
from gantrain.errors import UsageError
from gantrain.files import write_atomically
from gantrain.flags import flag
from gantrain.recipes import RECIPES
from gantrain.resolve import Given


@dataclass(frozen=True, kw_only=True)
class Options:
    backbone: str = flag(RECIPES["fast"].defaults["backbone"], flags.path, "A timm name.")
    out: str | None = flag(None, flags.path, "Also write the weights to this file, to carry.")


def run(given: Given) -> None:
    options = Options(**given)
    if options.out and os.path.lexists(options.out):
        raise UsageError(f"{options.out} exists. Choose another --out.")

    from gantrain.networks.pretrained import as_file, load_pretrained

    pretrained = load_pretrained(options.backbone)
    console.say(f"{options.backbone} is on this machine, which can now train offline.")
    if options.out:
        write_atomically(Path(options.out), as_file(pretrained))
        console.say(f"On another machine, pass --backbone {shlex.quote(options.out)}")
