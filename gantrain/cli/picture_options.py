"""The flags of the commands that run a model."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gantrain.cli.options import ModelOptions
from gantrain.config.flags import flag, flags_of, path
from gantrain.config.machine import device_choice
from gantrain.errors import UsageError, flag_name
from gantrain.inference.request import PictureRequest
from gantrain.runs.checkpoints import LoadedCheckpoint
from gantrain.runs.folder import RunFolder
from gantrain.runtime.files import unused_path

if TYPE_CHECKING:
    from gantrain.inference.selection import Selection


@dataclass(frozen=True, kw_only=True)
class OutputOptions(ModelOptions):
    out: str | None = flag(None, path)  # Each command says what it takes.

    def load(self) -> LoadedCheckpoint:
        return RunFolder(self).checkpoints.load(self.load_from)

    def out_or(self, name: str) -> Path:
        """--out, or else an unused name among the run's samples."""
        return Path(self.out or unused_path(RunFolder(self).samples / name))

    def refuse_unused(self, reason: str, *names: str) -> None:
        """No flag is accepted and then ignored."""
        for name in names:
            value = getattr(self, name)
            if name in self.given and value not in (None, ()) and value is not False:  # 0 counts.
                raise UsageError(f"{reason} has no use for {flag_name(name)}. Drop it.")


@dataclass(frozen=True, kw_only=True)
class PictureOptions(PictureRequest, OutputOptions):
    raw: bool = flag(False, help="Use the generator as trained, not its EMA.")
    device: str = flag("auto", device_choice, "cpu, mps, cuda or cuda:1.")

    def __post_init__(self) -> None:
        if self.raw and (self.latents or isinstance(self.around, str)):
            raise UsageError("Latents belong to the EMA generator. Drop --raw.")

    def select(self, loaded: LoadedCheckpoint, *, raw: bool = False) -> "Selection":
        from gantrain.inference.model import Model
        from gantrain.inference.selection import Selection

        values = {name: getattr(self, name) for name in flags_of(PictureRequest)}
        request = PictureRequest(**values, given=self.given)
        return Selection(
            Model(loaded, self.device, recipe=self.recipe, raw=raw or self.raw), request
        )
