"""`gantrain demo`: an ordinary run, on pictures that we draw, set to show results soon."""

from pathlib import Path

from gantrain import console
from gantrain.config import Settings
from gantrain.data.demo_pictures import draw_demo_pictures
from gantrain.launch import launch
from gantrain.recipes import RECIPES
from gantrain.resolve import Given
from gantrain.runs.folder import RunFolder

_PICTURES = 500
_SETTINGS = {"name": "demo", "image_size": 32, "max_minutes": 1.0}

Options = Settings


def run(given: Given) -> None:
    launch(demo_settings(given))


def demo_settings(given: Given) -> Given:
    given = {**_SETTINGS, **given}
    settings = Settings(**given)
    if not settings.data:
        folder = Path(settings.results_dir) / "demo-pictures"
        draw_demo_pictures(folder, _PICTURES, size=64)
        given["data"] = (str(folder),)

    is_fresh = settings.new or not RunFolder(settings).checkpoints.numbers()
    backbone = RECIPES[settings.recipe].defaults.get("backbone")
    if is_fresh and backbone and "backbone" not in given:
        from gantrain.networks.pretrained import Unreachable, load_pretrained

        try:
            load_pretrained(backbone)
        except Unreachable:
            console.say("The backbone cannot be fetched, so the demo trains without one.")
            given["backbone"] = "none"
    return given
