"""`gantrain demo`: an ordinary run, on pictures that we draw, set to show results soon."""

from pathlib import Path

from gantrain.config.flags import Overrides, select
from gantrain.config.invocation import Invocation
from gantrain.config.settings import Settings
from gantrain.data.demo_pictures import draw_demo_pictures
from gantrain.loop.launch import launch
from gantrain.recipes.registry import choose_recipe
from gantrain.runs.folder import RunFolder
from gantrain.runtime import console

_PICTURES = 500
_SETTINGS = {"name": "demo", "image_size": 32, "max_minutes": 1.0}

Options = Settings


def run(overrides: Overrides) -> None:
    launch(demo_settings(overrides))


def demo_settings(overrides: Overrides) -> Overrides:
    overrides = {**_SETTINGS, **overrides}
    settings = select(Invocation, overrides)
    if not overrides.get("data"):
        folder = Path(settings.results_dir) / "demo-pictures"
        draw_demo_pictures(folder, _PICTURES, size=64)
        overrides["data"] = (str(folder),)

    is_fresh = settings.new or not RunFolder(settings).checkpoints.numbers()
    backbone = choose_recipe(overrides, None).defaults.get("backbone")
    if is_fresh and backbone and "backbone" not in overrides:
        from gantrain.networks.backbone.pretrained import load_pretrained
        from gantrain.runtime.downloads import Unreachable

        try:
            load_pretrained(backbone)
        except Unreachable:
            console.info("The backbone cannot be fetched, so the demo trains without one.")
            overrides["backbone"] = "none"
    return overrides
