"""`gantrain train`, which is also what bare flags mean."""

from gantrain.config import Settings
from gantrain.launch import launch
from gantrain.resolve import Given

Options = Settings


def run(given: Given) -> None:
    launch(given)
