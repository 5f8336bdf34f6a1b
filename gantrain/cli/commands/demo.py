"""`gantrain demo`: an ordinary run, on synthetic pictures, set up to show results soon."""

from pathlib import Path

from gantrain.config.flags import flags_of
from gantrain.config.machine import Machine
from gantrain.config.settings import Settings
from gantrain.data.demo_pictures import draw_demo_pictures
from gantrain.loop.launch import launch
from gantrain.loop.request import TrainRequest
from gantrain.loop.resolve import for_new_run
from gantrain.runs.folder import RunFolder
from gantrain.runtime import console

_PICTURES = 500

Options = Settings


def run(request: TrainRequest) -> None:
    launch(as_demo(request.in_our_terms()))


def as_demo(request: TrainRequest) -> TrainRequest:
    request = request.with_defaults(name="demo", max_minutes=2.0)
    invocation = request.invocation
    if not invocation.new and RunFolder(invocation).checkpoints.numbers():
        return request  # The run has stored the rest.

    # Scoring needs another download, and says little about these pictures.
    request = request.with_defaults(image_size=64, extractor="none")
    if "data" not in request.given:
        folder = Path(invocation.results_dir) / "demo-sunsets"
        draw_demo_pictures(folder, _PICTURES, size=64)
        request = request.with_defaults(data=(str(folder),))
    if request.invocation.init_from not in (None, "none"):
        return request  # Its weights decide the rest.
    if "preset" in flags_of(for_new_run(request, Machine())[0].Settings):
        request = request.with_defaults(preset="laptop")  # It shows results soonest.
    backbone = getattr(for_new_run(request, Machine())[1], "backbone", "none")
    if backbone != "none" and "backbone" not in request.given and not _can_fetch(backbone):
        console.info("The backbone cannot be fetched, so the demo trains without one.")
        request = request.with_defaults(backbone="none")
    return request


def _can_fetch(backbone: str) -> bool:
    from gantrain.networks.backbone.pretrained import load_pretrained
    from gantrain.runtime.downloads import Unreachable

    try:
        load_pretrained(backbone)
    except Unreachable:
        return False
    return True
