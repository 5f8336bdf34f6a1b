"""All the settings of a training run. A recipe subclasses `Settings` to add its own."""

from dataclasses import dataclass
from typing import Any

from gantrain.config.data import DataSettings
from gantrain.config.flags import flags_of
from gantrain.config.invocation import Invocation
from gantrain.config.method import MethodSettings
from gantrain.config.schedule import ScheduleSettings


@dataclass(frozen=True, kw_only=True)
class Settings(Invocation, ScheduleSettings, MethodSettings, DataSettings):
    @classmethod
    def names_of_kind(cls, *kinds: str) -> list[str]:
        return [name for name, flag in flags_of(cls).items() if flag.kind in kinds]

    def of_kind(self, *kinds: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.names_of_kind(*kinds)}
