"""Moved to gantrain.api.pictures."""

from typing import Any

from gantrain.api import pictures


class TrainedGenerator(pictures.TrainedGenerator):
    def __init__(self, model: Any, picker: Any = None) -> None:
        super().__init__(model)
