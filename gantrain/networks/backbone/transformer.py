"""A frozen vision transformer's tokens, as feature maps."""

import torch.nn.functional as F
from torch import Tensor, nn

from gantrain.errors import UsageError
from gantrain.networks.base import Features

_DEPTHS = (0.4, 0.75)  # Tokens are taken this far through the blocks. The rest never run.
MAPS_OF_A_TRANSFORMER = len(_DEPTHS)


class TokenMaps(nn.Module):
    def __init__(self, network: nn.Module, name: str) -> None:
        from timm.models import VisionTransformer

        super().__init__()
        if not isinstance(network, VisionTransformer):
            raise UsageError(
                f"Only a vision transformer can follow the + in a backbone, and {name} is none."
            )
        self.network, self.pretrained_cfg = network, network.pretrained_cfg
        self.blocks = [round(depth * len(network.blocks)) - 1 for depth in _DEPTHS]
        network.prune_intermediate_layers(self.blocks)
        for block in network.blocks:  # The fused kernels' gradients may not be deterministic.
            block.attn.fused_attn = False  # type: ignore[union-attr, assignment]

    def forward(self, images: Tensor) -> Features:
        network = self.network
        tokens = network.norm_pre(network._pos_embed(network.patch_embed(images)))
        maps = []
        for index, block in enumerate(network.blocks):
            tokens = block(tokens)
            if index in self.blocks:
                x = F.layer_norm(tokens, tokens.shape[-1:]).to(tokens.dtype)
                # With the class token added, each patch knows of the whole picture.
                x = x[:, network.num_prefix_tokens :] + x[:, :1]
                maps.append(x.unflatten(1, network.patch_embed.grid_size).permute(0, 3, 1, 2))
        return maps
