"""`gantrain train`, the default command.

stylegan2_pytorch has no commands: flags such as --generate choose what it does. They work here too.
"""

from dataclasses import dataclass

from gantrain.cli.commands import command, run_command
from gantrain.config import flags
from gantrain.config.flags import ONCE, Overrides, flag, flag_name, flags_of
from gantrain.config.settings import Settings
from gantrain.errors import UsageError
from gantrain.loop.launch import launch
from gantrain.runtime import console

_REQUIRES = {
    "num_generate": "generate",
    "interpolation_num_steps": "generate_interpolation",
    "save_frames": "generate_interpolation",
}


@dataclass(frozen=True, kw_only=True)
class ModeFlags:
    generate: bool = flag(False, help="Run `gantrain generate` instead.", kind=ONCE)
    num_generate: int = flag(1, flags.integer(1), "With --generate: how many sets of grids.", ONCE)
    generate_interpolation: bool = flag(
        False, help="Run `gantrain interpolate` instead.", kind=ONCE
    )
    interpolation_num_steps: int = flag(100, flags.integer(1), "Interpolation: its frames.", ONCE)
    save_frames: bool = flag(False, help="Interpolation: also write each frame.", kind=ONCE)


@dataclass(frozen=True, kw_only=True)
class Options(ModeFlags, Settings):
    pass


def run(overrides: Overrides) -> None:
    options = flags.select(ModeFlags, overrides)
    for name, required in _REQUIRES.items():
        if getattr(options, name) != getattr(Options, name) and not getattr(options, required):
            raise UsageError(
                f"{flag_name(name)} does nothing without {flag_name(required)}. Add that."
            )
    if options.generate and options.generate_interpolation:
        raise UsageError("Pass --generate or --generate-interpolation, one at a time.")

    if options.generate:
        _run_instead("generate", {**overrides, "num_generate": options.num_generate})
    elif options.generate_interpolation:
        _run_instead("interpolate", overrides)
    else:
        launch(
            {name: value for name, value in overrides.items() if name not in flags_of(ModeFlags)}
        )


def _run_instead(name: str, overrides: Overrides) -> None:
    """People add --generate to the line that they trained with, so training flags are no error."""
    # generate has its own --data and --extractor, which mean something else.
    taken = (flags_of(command(name).Options).keys() & overrides.keys()) - {"data", "extractor"}
    if unused := sorted(overrides.keys() - flags_of(ModeFlags).keys() - taken - {"config"}):
        console.info(f"Only training reads {', '.join(map(flag_name, unused))}.")
    run_command(name, {field: overrides[field] for field in taken})
