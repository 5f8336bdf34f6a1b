"""One thin function for each command. Each imports what it needs, so that help stays instant."""

import json
import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from gantrain import console
from gantrain.cli.options import FetchOptions, GenerateOptions, InfoOptions
from gantrain.config import Settings
from gantrain.errors import UsageError
from gantrain.files import unused_path, write_atomically
from gantrain.resolve import Given


def train(given: Given) -> None:
    from gantrain.launch import launch

    launch(given)


def generate(given: Given) -> None:
    from gantrain.runs.folder import RunFolder

    options = GenerateOptions(**given)
    folder = RunFolder(options)
    found = folder.checkpoints.load(options.load_from)

    from gantrain.devices import usable_devices
    from gantrain.inference.generate import Artist

    artist = Artist(found, str(usable_devices(options.device)[0]), options.trunc_psi)
    out, stem = Path(options.out or folder.samples), f"generated_{found.path.stem}"
    names_a_grid = options.out is not None and out.suffix.lower() == ".png"
    if options.seeds and not names_a_grid:
        out = out if options.out else unused_path(out / stem)
        artist.write_singles(options.seeds, out)
    else:
        out = out if names_a_grid else unused_path(out / f"{stem}.png")
        artist.write_grid(options.seeds or [range(options.num_image_tiles**2)], out)
    console.say(f"Pictures from {found.path} are in {out}")


def info(given: Given) -> None:
    from gantrain.reporting.summary import in_words, summary
    from gantrain.runs.folder import RunFolder

    options = InfoOptions(**given)
    facts = summary(RunFolder(options).checkpoints, options.load_from)
    console.say(json.dumps(facts, indent=2) if options.json else in_words(facts))


def fetch(given: Given) -> None:
    options = FetchOptions(**given)
    if options.out and os.path.lexists(options.out):
        raise UsageError(f"{options.out} exists. Choose another --out.")

    from gantrain.networks.pretrained import as_file, load_pretrained

    pretrained = load_pretrained(options.backbone)
    console.say(f"{options.backbone} is on this machine, which can now train offline.")
    if options.out:
        write_atomically(Path(options.out), as_file(pretrained))
        console.say(f"On another machine, pass --backbone {shlex.quote(options.out)}")


def demo(given: Given) -> None:
    from gantrain.cli.demo import demo_settings

    train(demo_settings(given))


class Command(NamedTuple):
    run: Callable[[Given], None]
    options: type
    summary: str


COMMANDS = {
    "train": Command(train, Settings, "train; the same command again continues the run"),
    "generate": Command(generate, GenerateOptions, "draw pictures from a checkpoint"),
    "info": Command(info, InfoOptions, "show a run's progress, settings and checkpoints"),
    "fetch": Command(fetch, FetchOptions, "download the backbone ahead, for offline machines"),
    "demo": Command(demo, Settings, "draw some pictures, and train on them for a minute"),
}
