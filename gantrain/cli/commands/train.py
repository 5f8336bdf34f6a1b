"""`gantrain train`, which is also what bare flags mean.

stylegan2_pytorch has no commands, and draws pictures when a flag says so. Those flags work here.
"""

from dataclasses import dataclass

from gantrain import console, flags
from gantrain.cli.commands import command
from gantrain.config import Settings
from gantrain.errors import UsageError
from gantrain.flags import flag, flags_of, spelled
from gantrain.launch import launch
from gantrain.resolve import Given

_INSTEAD = "Instead of training (as in stylegan2_pytorch)"
_OWNERS = {
    "num_generate": "generate",
    "interpolation_num_steps": "generate_interpolation",
    "save_frames": "generate_interpolation",
}


@dataclass(frozen=True, kw_only=True)
class Options(Settings):
    generate: bool = flag(False, flags.switch, "Run gantrain generate.", _INSTEAD)
    num_generate: int = flag(1, flags.whole(1), "How many sets of grids.", _INSTEAD)
    generate_interpolation: bool = flag(False, flags.switch, "Run gantrain interpolate.", _INSTEAD)
    interpolation_num_steps: int = flag(100, flags.whole(1), "Its frames.", _INSTEAD)
    save_frames: bool = flag(False, flags.switch, "Also write each frame.", _INSTEAD)


def run(given: Given) -> None:
    options = Options(**given)
    for name, owner in _OWNERS.items():
        if getattr(options, name) != getattr(Options, name) and not getattr(options, owner):
            raise UsageError(f"{spelled(name)} does nothing without {spelled(owner)}. Add that.")
    if options.generate and options.generate_interpolation:
        raise UsageError("Pass --generate or --generate-interpolation, one at a time.")

    if options.generate:
        _run_instead("generate", {**given, "num_generate": options.num_generate})
    elif options.generate_interpolation:
        _run_instead("interpolate", given)
    else:
        launch({name: value for name, value in given.items() if name in flags_of(Settings)})


def _run_instead(name: str, given: Given) -> None:
    """People add --generate to the line that they trained with, so training flags are no error."""
    taken = flags_of(command(name).Options).keys() & given.keys()
    if unused := sorted(given.keys() & flags_of(Settings).keys() - taken - {"config"}):
        console.say(f"Only training reads {', '.join(map(spelled, unused))}.")
    command(name).run({field: given[field] for field in taken})
