"""One thin module for each command: a dataclass `Options` of its flags, and `run(given)`.

Each imports torch only inside `run`, so that help and usage errors stay instant.
"""

import importlib
import keyword
from types import ModuleType

COMMANDS = {
    "train": "train; the same command again continues the run",
    "generate": "draw pictures from a checkpoint",
    "interpolate": "make a looping video, or a time-lapse of the run",
    "project": "find the latent that draws a given picture",
    "metrics": "score checkpoints, or two folders of pictures",
    "report": "write a run's report.html",
    "export": "write the generator alone, as ONNX or safetensors",
    "import": "make a run from another trainer's model",
    "info": "show a run's progress, settings and checkpoints",
    "fetch": "download the pretrained networks, for offline machines",
    "demo": "draw some pictures, and train on them for a minute",
}


def command(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name}{'_' * keyword.iskeyword(name)}")
