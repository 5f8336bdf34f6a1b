"""`gantrain train`, the default command.

stylegan2_pytorch has no commands: flags such as --generate choose what it does. They work here too.
"""

from dataclasses import dataclass

from pydantic import PositiveInt

from gantrain.cli import commands
from gantrain.config.flags import ONCE, Flags, flag, flags_of
from gantrain.config.settings import Settings
from gantrain.errors import UsageError, setting
from gantrain.loop.launch import launch
from gantrain.loop.request import TrainRequest
from gantrain.runtime import console

_PEER_TRUNCATION = 0.75


@dataclass(frozen=True, kw_only=True)
class Mode(Flags):
    generate: bool = flag(False, help="Run `gantrain generate` instead.", kind=ONCE)
    num_generate: PositiveInt = flag(
        1, help="With --generate: how many sets of grids.", kind=ONCE, needs="generate"
    )
    generate_interpolation: bool = flag(
        False, help="Run `gantrain interpolate` instead.", kind=ONCE
    )
    interpolation_num_steps: PositiveInt = flag(
        100, help="Interpolation: its frames.", kind=ONCE, needs="generate_interpolation"
    )
    save_frames: bool = flag(
        False, help="Interpolation: write each frame.", kind=ONCE, needs="generate_interpolation"
    )


@dataclass(frozen=True, kw_only=True)
class Options(Mode, Settings):
    pass


def run(request: TrainRequest) -> None:
    mode = Mode.of(request.given)
    if mode.generate and mode.generate_interpolation:
        raise UsageError("Pass --generate or --generate-interpolation, one at a time.")
    if mode.generate:
        _run_instead("generate", request.with_defaults(num_generate=mode.num_generate))
    elif mode.generate_interpolation:
        _run_instead("interpolate", request)
    else:
        launch(request.only(*request.given.keys() - mode.given))


def _run_instead(name: str, request: TrainRequest) -> None:
    """People add --generate to the line that they trained with, so training flags are no error."""
    # generate has its own --data and --extractor, which mean something else.
    taken = commands.flags_of_command(name).keys() - {"data", "extractor"}
    if unused := sorted(request.given.keys() - flags_of(Mode).keys() - taken - {"config"}):
        console.info(f"Only training reads {', '.join(map(setting, unused))}.")
    commands.run_command(name, request.with_defaults(trunc_psi=_PEER_TRUNCATION).only(*taken).given)
