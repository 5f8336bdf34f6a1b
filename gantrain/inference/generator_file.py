"""The averaged generator alone, in a checkpoint's container: small, and safe to share."""

from dataclasses import replace

from gantrain.runs.checkpoint import Checkpoint

# Named one by one, so that no path on the author's machine can slip in with a new setting.
_SHARED_SETTINGS = (
    *("recipe", "image_size", "network_capacity", "fmap_max"),
    *("transparent", "greyscale", "conditional", "fit"),
)


def generator_alone(saved: Checkpoint) -> Checkpoint:
    header = saved.header
    generator = header.architecture["generator"]
    imported = {"imported": True} if header.architecture.get("imported") else {}
    bare = replace(
        header,
        parent=None,
        settings={
            name: value for name, value in header.settings.items() if name in _SHARED_SETTINGS
        },
        architecture={"generator": generator, **imported},
        classes=header.classes if generator.get("classes") else [],  # Else they are folders' names.
        data_fingerprint={},
        events=[],
        applied_once={},
    )
    weights = saved.part("generator_ema")
    return Checkpoint(bare, {f"generator_ema.{name}": array for name, array in weights.items()})
