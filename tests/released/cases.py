"""The runs that the compatibility tests cover, and the inputs that they train on.

Only the command line and the public API are used here, so `record.py` can run it on any release.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import safetensors.numpy
from PIL import Image

HERE = Path(__file__).parent
SEEDS = range(4)
SAVED_STEP, LAST_STEP = 2, 5

INPUTS = ["--data", "images", "--device", "cpu", "--precision", "fp32", "--num-workers", "0"]
TRAINING = [
    *("--batch-size", "4", "--extractor", "none", "--log-every", "1", "--num-image-tiles", "2"),
    *("--aug-prob", "0.5"),
]
TINY = ["--image-size", "32", "--network-capacity", "1", "--fmap-max", "8"]
BACKBONE = ["--backbone", "test_resnet.safetensors"]
GUIDES = ["--attn-data", "maps"]

# For each format and run: the flags that start it, and the paths that it needs whenever it trains.
RUNS = {
    1: {
        "fast": (TINY, BACKBONE),
        "fast-conditional": ([*TINY, "--conditional", "--transparent"], BACKBONE),
        "fast-guided": ([*TINY, "--backbone", "none", "--top-k-training", "--mirror"], GUIDES),
        "stylegan2": ([*TINY, "--recipe", "stylegan2"], []),
        "stylegan2-conditional": ([*TINY, "--recipe", "stylegan2", "--conditional"], []),
        "stylegan2-guided": (
            [*TINY, "--fq-layers", "2", "--no-const", "--rel-disc-loss"],
            GUIDES,
        ),
        "imported": ([], []),
    },
    2: {
        "fast": (TINY, BACKBONE),
        "fast-starter": (["--image-size", "16"], []),
        "fast-conditional-guided": ([*TINY, "--conditional"], [*BACKBONE, *GUIDES]),
        "fast-grown": (["--init-from", "checkpoints/fast", "--image-size", "64"], BACKBONE),
        "fast-gpu": ([*TINY, "--preset", "gpu"], BACKBONE),
        "stylegan2": ([*TINY, "--recipe", "stylegan2"], []),
        "stylegan2-splits": ([*TINY, "--recipe", "stylegan2"], ["--data", "splits"]),
        "r3gan": ([*TINY, "--recipe", "r3gan"], []),
    },
}
EXPORTS = ("fast", "fast-conditional-guided", "stylegan2")
# The studio's queries. The first leaves the truncation to the release's default, 0.75.
STARS = [{"seed": 1}, {"seed": 2, "truncation": 0.5, "variation": 3, "spread": 0.3}]


def write_inputs():
    """NumPy's legacy generator gives the same numbers in every version."""
    import timm

    random = np.random.RandomState(0)
    for number in range(9):
        for folder, channels in ((f"images/{'abc'[number % 3]}", 3), ("maps", 1)):
            pixels = random.randint(0, 256, (4, 4, channels), np.uint8).repeat(8, 0).repeat(8, 1)
            Path(folder).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.squeeze()).save(f"{folder}/{number}.bmp")
    for folder, split in zip("abc", ("train", "train", "val"), strict=True):
        shutil.copytree(f"images/{folder}", f"splits/{split}", dirs_exist_ok=True)
    weights = {}
    for name, tensor in sorted(timm.create_model("test_resnet").state_dict().items()):
        is_scale = tensor.ndim == 1 and name.endswith(("weight", "running_var"))
        values = random.standard_normal(tensor.shape) / np.sqrt(np.prod(tensor.shape[1:]))
        kept = values if tensor.ndim > 1 else np.full(tensor.shape, is_scale)
        weights[name] = np.array(kept, tensor.numpy().dtype)
    safetensors.numpy.save_file(weights, "test_resnet.safetensors")


def saved_step(name):
    """The starter's networks are large, and compress well only before their first step."""
    return 0 if name == "fast-starter" else SAVED_STEP


def train_command(version, name, steps, *, new=False):
    first, always = RUNS[version][name]
    words = ["--name", name, "--num-train-steps", str(steps), *INPUTS, *always]
    return [*words, *TRAINING, *first] if new else words


def pictures(path, seeds=SEEDS, truncation=1.0):
    import gantrain

    return np.hstack(gantrain.load_generator(path).pictures(seeds, truncation=truncation))


def losses(name):
    rows = map(json.loads, Path("samples", name, "log.jsonl").read_text().splitlines())
    return [[row["discriminator_loss"], row["generator_loss"]] for row in rows]
