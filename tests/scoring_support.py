import json

import safetensors.torch
import torch

from gantrain.runs.scores import NUMBERS, Score
from tests.support import checkpoints_of, saved

WIDTH = 64


def tiny_dinov2(folder):
    """One untrained layer, under the names and with the config that Hugging Face uses."""
    layer = "encoder.layer.0"
    dense = {f"attention.attention.{name}": (WIDTH, WIDTH) for name in ("query", "key", "value")}
    dense |= {"attention.output.dense": (WIDTH, WIDTH)}
    dense |= {"mlp.fc1": (4 * WIDTH, WIDTH), "mlp.fc2": (WIDTH, 4 * WIDTH)}
    with_bias = {f"{layer}.{name}": shape for name, shape in dense.items()} | {
        "embeddings.patch_embeddings.projection": (WIDTH, 3, 14, 14),
        **dict.fromkeys((f"{layer}.norm1", f"{layer}.norm2", "layernorm"), (WIDTH,)),
    }
    shapes = {
        "embeddings.cls_token": (1, 1, WIDTH),
        "embeddings.mask_token": (1, WIDTH),
        "embeddings.position_embeddings": (1, 1 + 4 * 4, WIDTH),
        **{f"{layer}.layer_scale{number}.lambda1": (WIDTH,) for number in (1, 2)},
        **{f"{name}.weight": shape for name, shape in with_bias.items()},
        **{f"{name}.bias": shape[:1] for name, shape in with_bias.items()},
    }
    random = torch.Generator().manual_seed(0)
    weights = {
        name: 0.1 * torch.randn(shape, generator=random)
        + (len(shape) == 1 and not name.endswith("bias"))
        for name, shape in shapes.items()
    }
    config = {"model_type": "dinov2", "hidden_size": WIDTH, "image_size": 56, "patch_size": 14}
    config |= {"num_hidden_layers": 1, "num_attention_heads": 1}
    (folder / "config.json").write_text(json.dumps(config))
    safetensors.torch.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder / "model.safetensors"


def give_scores(distances, name="default", **fields):
    """Record that the checkpoints with these numbers have these fds."""
    defaults = dict.fromkeys(NUMBERS, 0.5) | {"copies": 0.0, "variety": 1.0, "is_fid": False}
    defaults |= {"extractor": "made up", "real_count": 8, "fake_count": 8, "data": "abc"}
    for number, fd in distances.items():
        score = Score(**defaults | fields | {"fd": fd})
        checkpoints_of(name).scores.add(number, saved(name, number).header.step, score)


def score_rows(name="default"):
    path = checkpoints_of(name).scores.path
    return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []
