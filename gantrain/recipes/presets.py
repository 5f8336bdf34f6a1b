"""The sizes of `fast`. One dial gives all that differs between them."""

from typing import Any, NamedTuple

from gantrain.config.method import DEFAULT_BACKBONE

_TRANSFORMERS = ("vit_tiny_patch16_224.augreg_in21k_ft_in1k", "vit_small_patch16_224.dino")


class Preset(NamedTuple):
    dial: int
    least_gpu_bytes: float  # from which a new run chooses it

    @property
    def backbone(self) -> str:
        return "+".join([DEFAULT_BACKBONE, *_TRANSFORMERS[: self.dial]])

    @property
    def backbone_side(self) -> int:
        """The most that the backbone is fed. Larger pictures are reduced, and seen in crops."""
        return 112 if self.dial == 1 else 224

    def defaults(self, gpus: int = 1) -> dict[str, Any]:
        return {
            "network_capacity": 8 * self.dial,
            "fmap_max": 256 * self.dial,
            "batch_size": 16 * self.dial * gpus,  # Each GPU is kept as busy as one alone.
            "backbone": self.backbone,
        }


PRESETS = {"laptop": Preset(1, 0), "gpu": Preset(2, 10e9), "quality": Preset(3, 30e9)}


def preset_for(gpu_bytes: float) -> str:
    """The largest that suits a CUDA device with this much memory. Any other device has 0."""
    return [name for name, preset in PRESETS.items() if gpu_bytes >= preset.least_gpu_bytes][-1]
