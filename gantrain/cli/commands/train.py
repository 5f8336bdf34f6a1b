"""`gantrain train`, which is also what bare flags mean.

stylegan2_pytorch has no commands, and draws pictures when a flag says so. Those flags work here.
"""

from dataclasses import dataclass

from gantrain.cli.commands import command
from gantrain.config import flags
from gantrain.config.flags import Overrides, flag, flag_name, flags_of
from gantrain.config.settings import Settings
from gantrain.errors import UsageError
from gantrain.loop.launch import launch
from gantrain.runtime import console

_OWNERS = {
    "num_generate": "generate",
    "interpolation_num_steps": "generate_interpolation",
    "save_frames": "generate_interpolation",
}


@dataclass(frozen=True, kw_only=True)
class PeerOptions:
    generate: bool = flag(False, flags.switch, "Run gantrain generate.")
    num_generate: int = flag(1, flags.integer(1), "How many sets of grids.")
    generate_interpolation: bool = flag(False, flags.switch, "Run gantrain interpolate.")
    interpolation_num_steps: int = flag(100, flags.integer(1), "Its frames.")
    save_frames: bool = flag(False, flags.switch, "Also write each frame.")


@dataclass(frozen=True, kw_only=True)
class Options(PeerOptions, Settings):
    pass


def run(overrides: Overrides) -> None:
    options = flags.select(PeerOptions, overrides)
    for name, owner in _OWNERS.items():
        if getattr(options, name) != getattr(Options, name) and not getattr(options, owner):
            raise UsageError(
                f"{flag_name(name)} does nothing without {flag_name(owner)}. Add that."
            )
    if options.generate and options.generate_interpolation:
        raise UsageError("Pass --generate or --generate-interpolation, one at a time.")

    if options.generate:
        _run_instead("generate", {**overrides, "num_generate": options.num_generate})
    elif options.generate_interpolation:
        _run_instead("interpolate", overrides)
    else:
        launch(
            {name: value for name, value in overrides.items() if name not in flags_of(PeerOptions)}
        )


def _run_instead(name: str, overrides: Overrides) -> None:
    """People add --generate to the line that they trained with, so training flags are no error."""
    taken = flags_of(command(name).Options).keys() & overrides.keys()
    if unused := sorted(overrides.keys() - flags_of(PeerOptions).keys() - taken - {"config"}):
        console.info(f"Only training reads {', '.join(map(flag_name, unused))}.")
    command(name).run({field: overrides[field] for field in taken})
