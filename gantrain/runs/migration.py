"""Brings a checkpoint of any earlier format to today's. No other code knows how old a run is.

The values here are frozen copies of what old runs were made with: they must not follow today's
defaults. Weights never change, because latents and stars name a model by their hash.
"""

from typing import Any

import numpy as np

Entries = dict[str, Any]

# Format 1 stored every recipe's settings with every run.
_STYLEGAN2_SETTINGS = (
    *("attn_layers", "fq_layers", "fq_dict_size", "no_const", "lr_mlp", "cl_reg"),
    *("r1_gamma", "no_pl_reg", "mixed_prob"),
)
# What a file without the setting was made with. Exports and imports have only the first group.
_OF_A_MODEL = {"tileable": False, "pixel_art": False, "palette": [], "value_range": "auto"}
_OF_A_RUN: Entries = {
    "palette_size": 64,
    "crop_size": None,
    "cut": None,
    "video_fps": None,
    "label_column": None,
    "patience": None,
    "target_fd": None,
    "map_colours": [],
    "split": "all",
    "balance_classes": False,
}


def migrate(header: Entries) -> Entries:
    """A header of format 1 or 2, as format 3.

    One step serves both: a run that began in format 1 kept its architecture in format 2.
    """
    return header | {
        "settings": _settings(header),
        "architecture": _architecture(header["architecture"], header["settings"]),
    }


def migrate_arrays(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Adds the state that training has gained since format 2."""
    if (signal := arrays.get("regularizers.pairing.signal")) is None:
        return arrays
    # The codes' weight, sum and sum of squares: a light prior, which the first step outweighs.
    moments = np.outer([0.1, 0.0, 0.1], np.ones(signal.size)).astype(np.float32)
    return {"regularizers.pairing.moments": moments} | arrays


def _settings(header: Entries) -> Entries:
    settings = _OF_A_MODEL | header["settings"]
    if settings["value_range"] == "legacy":
        settings["value_range"] = "auto"
    is_guided = header["architecture"]["generator"].get("guided")
    settings["guide_kind"] = "mask" if is_guided else "auto"
    if "attn_data" in settings:
        settings |= {"guides": settings.pop("attn_data"), "hold_out": 0.0 if is_guided else None}
    if settings.get("data"):
        settings = _OF_A_RUN | settings | {"labels": _labels(settings, header["classes"])}

    if settings["recipe"] == "fast":
        kept = {name: value for name, value in settings.items() if name not in _STYLEGAN2_SETTINGS}
        return {"preset": "laptop"} | kept
    if settings["recipe"] == "stylegan2":
        settings.pop("backbone", None)
        generator = header["architecture"]["generator"]
        # An export of format 1 has these only in its generator's description.
        return {
            "attn_layers": generator.get("attention_layers", []),
            "no_const": not generator.get("learned_constant", True),
            "lr_mlp": generator.get("mapping_rate", 0.01),
        } | settings
    return settings


def _labels(settings: Entries, classes: list[str]) -> str:
    """Format 1 read no table but a dataset.json of numbers, so no other may relabel its runs."""
    if (labels := settings.get("labels", "legacy")) != "legacy":
        return labels
    carries_labels = any(s.startswith("<Python ") or s.endswith(".npz") for s in settings["data"])
    from_folders = not carries_labels and not all(name.isdecimal() for name in classes)
    return "folders" if settings["conditional"] and from_folders else "auto"


def _architecture(stored: Entries, settings: Entries) -> Entries:
    """A user's recipe passes its descriptions to networks of its own, so those stay as they are."""
    architecture, generator, recipe = dict(stored), stored["generator"], settings["recipe"]
    if recipe in ("fast", "stylegan2") and generator["kind"] == recipe:
        side = 2 << len(generator["widths"])
        geometry = {"image_size": side, "first_map": [4, 4], "resize": False}
        architecture["generator"] = geometry | {"tileable": False, "palette": None} | generator
        if recipe == "stylegan2" and "discriminator" in stored:
            architecture["discriminator"] = geometry | stored["discriminator"]
    if "discriminator" in stored:
        added: Entries = {
            "weight_schedule": None,
            "class_weight": 0.0,
            "growth": [],
            "warm_up": None,
        }
        architecture = added | architecture
    if generator.get("kind") != "fast":
        return architecture

    # Also for a subclass of the recipe, whose inherited code reads these.
    added = {"class_gain": 1 / 8, "coarse_outputs": []}
    architecture["generator"] = added | architecture["generator"]
    if "discriminator" in stored:
        pairing, backbone = stored.get("pairing"), stored["backbone"]
        architecture["pairing"] = pairing and {
            "codes": pairing["codes"],
            "noise": pairing["noise"],
            "thumbnail": 4,
        }
        upsampling = "nearest-exact" if settings.get("pixel_art") else "bilinear"
        added = {"int8": False, "upsampling": upsampling}
        architecture["backbone"] = backbone and added | backbone
    return architecture
