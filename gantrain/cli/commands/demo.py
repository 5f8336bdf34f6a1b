"""`gantrain demo`: an ordinary run, on synthetic pictures, set up to show results soon."""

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
_SETTINGS = {"name": "demo", "max_minutes": 2.0}
# Scoring needs another download, and says little about these pictures.
_NEW_RUN_SETTINGS = {"image_size": 64, "extractor": "none"}

Options = Settings


def run(overrides: Overrides) -> None:
    launch(demo_settings(overrides))


def demo_settings(given: Overrides) -> Overrides:
    overrides = {**_SETTINGS, **given}
    invocation = select(Invocation, overrides)
    if not invocation.new and RunFolder(invocation).checkpoints.numbers():
        return overrides  # The run has stored the rest.

    overrides = _NEW_RUN_SETTINGS | overrides
    if not overrides.get("data"):
        folder = Path(invocation.results_dir) / "demo-sunsets"
        draw_demo_pictures(folder, _PICTURES, size=64)
        overrides["data"] = (str(folder),)
    backbone = choose_recipe(overrides, None).defaults_for(overrides).get("backbone")
    if backbone and "backbone" not in overrides and not _can_fetch(backbone):
        console.info("The backbone cannot be fetched, so the demo trains without one.")
        overrides["backbone"] = "none"
    return overrides


def _can_fetch(backbone: str) -> bool:
    from gantrain.networks.backbone.pretrained import load_pretrained
    from gantrain.runtime.downloads import Unreachable

    try:
        load_pretrained(backbone)
    except Unreachable:
        return False
    return True
