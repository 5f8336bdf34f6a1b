"""Tools for carrying trained weights into a network of another size, colour mode or class count."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gantrain.config.size import Size
from gantrain.networks.ops.shapes import Pyramid, resized

Weights = dict[str, Tensor]
Description = Mapping[str, Any]  # a network's arguments, as an architecture stores them


class Change(NamedTuple):
    """From one network to another of the same family."""

    old: Description
    new: Description
    class_map: Sequence[int | None]  # for each new class, its old number

    @property
    def pyramids(self) -> tuple[Pyramid, Pyramid]:
        return pyramid_of(self.old), pyramid_of(self.new)

    @property
    def classes(self) -> tuple[int, int]:
        return self.old.get("classes", 0), self.new.get("classes", 0)

    def output_channels(self, tensor: Tensor) -> Tensor:
        """An output layer's weight or bias, for the new channels. New alpha is 0."""
        return torch.tensordot(_conversion(self.old["channels"], self.new["channels"]), tensor, 1)

    def input_channels(self, weight: Tensor) -> Tensor:
        """An input layer's weight, for the new channels. A guide's channel comes last."""
        old, new = self.old["channels"], self.new["channels"]
        converted = torch.einsum("oihw,in->onhw", weight[:, :old], _conversion(new, old))
        weight = torch.cat([converted, weight[:, old:]], 1)
        return with_length(weight, 1, new + self.new.get("guided", False))

    @property
    def opaque_bias(self) -> Tensor:
        """What an output layer adds, so that a new alpha channel starts opaque."""
        bias = torch.zeros(self.new["channels"])
        bias[-1] = self.new["channels"] in (2, 4) and self.old["channels"] in (1, 3)
        return bias

    def by_class(self, old: Tensor, fresh: Tensor, axis: int, shared: int = 0) -> Tensor:
        """Along `axis` lie `shared` entries and then one for each class. New classes stay fresh."""
        kept = [(shared + n, shared + m) for n, m in enumerate(self.class_map) if m is not None]
        result = fresh.detach().cpu().clone()
        for here, there in [*((n, n) for n in range(shared)), *kept]:
            result.select(axis, here).copy_(old.select(axis, there))
        return result


def pyramid_of(description: Description) -> Pyramid:
    first_map = description.get("first_map", (4, 4))
    return Pyramid.of(len(description["widths"]), description.get("image_size"), first_map)


def resized_description(old: Description, size: Size) -> dict[str, Any]:
    """`old` for pictures of `size`. New levels are as wide as the last that it has."""
    before = pyramid_of(old)
    if before.image == size:
        return dict(old)
    pyramid, resize = Pyramid.for_image(size), False
    stretch = (size.width * before.image.height) / (size.height * before.image.width)
    # The same first map gives the same pictures. That needs the same shape, and no cropping.
    if abs(stretch - 1) < 0.05:
        levels = 1
        while (before.image.width << levels) < (size.width << before.levels):
            levels += 1
        pyramid = Pyramid(size, before.first_map, max(2, levels))
        is_cropped = before.canvas != before.image and not old.get("resize")
        resize = not is_cropped or pyramid.canvas.height < size.height
    widths = [*old["widths"], *[old["widths"][-1]] * pyramid.levels][: pyramid.levels]
    geometry = {"image_size": size.stored, "first_map": list(pyramid.first_map), "resize": resize}
    return {**old, **geometry, "widths": widths}


def resized_maps(maps: Tensor, old: Size, new: Size) -> Tensor:
    """[..., positions], whose last axis is a flattened map."""
    square = maps.reshape(1, -1, old.height, old.width)
    return resized(square, new[::-1]).reshape(*maps.shape[:-1], new.area)


def with_length(tensor: Tensor, axis: int, length: int) -> Tensor:
    """Cut, or padded with zeros."""
    return F.pad(tensor.movedim(axis, -1), (0, length - tensor.shape[axis])).movedim(-1, axis)


def _conversion(old: int, new: int) -> Tensor:
    """[new, old]: between grey and colour, with or without alpha."""
    old_colors, new_colors = (3 if count >= 3 else 1 for count in (old, new))
    matrix = torch.zeros(new, old)
    same = old_colors == new_colors
    matrix[:new_colors, :old_colors] = torch.eye(old_colors) if same else 1 / old_colors
    if old > old_colors and new > new_colors:
        matrix[-1, -1] = 1
    return matrix


@torch.no_grad()
def load_matching(network: nn.Module, weights: Weights) -> list[str]:
    """Load each tensor whose name and shape match. Returns the names of the others."""
    fresh = []
    for name, tensor in network.state_dict().items():
        if name in weights and weights[name].shape == tensor.shape:
            tensor.copy_(weights[name])
        else:
            fresh.append(name)
    return fresh
