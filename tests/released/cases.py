"""The runs that the compatibility tests cover, and the inputs that they train on.

Only the command line and the public API are used here, so `record.py` can run it on any release.
"""

import json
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

# For each run: the flags that start it, and the paths that it needs whenever it trains.
RUNS = {
    "fast": (TINY, BACKBONE),
    "fast-conditional": ([*TINY, "--conditional", "--transparent"], BACKBONE),
    "fast-guided": ([*TINY, "--backbone", "none", "--top-k-training", "--mirror"], GUIDES),
    "stylegan2": ([*TINY, "--recipe", "stylegan2"], []),
    "stylegan2-conditional": ([*TINY, "--recipe", "stylegan2", "--conditional"], []),
    "stylegan2-guided": ([*TINY, "--fq-layers", "2", "--no-const", "--rel-disc-loss"], GUIDES),
    "imported": ([], []),
}


def write_inputs():
    """NumPy's legacy generator gives the same numbers in every version."""
    import timm

    random = np.random.RandomState(0)
    for number in range(9):
        for folder, channels in ((f"images/{'abc'[number % 3]}", 3), ("maps", 1)):
            pixels = random.randint(0, 256, (4, 4, channels), np.uint8).repeat(8, 0).repeat(8, 1)
            Path(folder).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.squeeze()).save(f"{folder}/{number}.bmp")
    weights = {}
    for name, tensor in sorted(timm.create_model("test_resnet").state_dict().items()):
        is_scale = tensor.ndim == 1 and name.endswith(("weight", "running_var"))
        values = random.standard_normal(tensor.shape) / np.sqrt(np.prod(tensor.shape[1:]))
        kept = values if tensor.ndim > 1 else np.full(tensor.shape, is_scale)
        weights[name] = np.array(kept, tensor.numpy().dtype)
    safetensors.numpy.save_file(weights, "test_resnet.safetensors")


def train_command(name, steps, *, new=False):
    first, always = RUNS[name]
    words = ["--name", name, "--num-train-steps", str(steps), *INPUTS, *always]
    return [*words, *TRAINING, *first] if new else words


def pictures(path):
    import gantrain

    return np.hstack(gantrain.load_generator(path).pictures(SEEDS))


def losses(name):
    rows = map(json.loads, Path("samples", name, "log.jsonl").read_text().splitlines())
    return [[row["discriminator_loss"], row["generator_loss"]] for row in rows]
