"""All that a run must remember, listed once. Saving, loading, undoing and swapping all read it."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from gantrain.runs.checkpoint import Arrays


class Part(Protocol):
    def state_dict(self) -> Mapping[str, Any]:
        """The part's own tensors, not copies. It changes them in place, and never replaces them."""
        ...


class State:
    def __init__(self, parts: Mapping[str, Part]) -> None:
        self.tensors: dict[str, Tensor] = {
            f"{part_name}.{name}": tensor
            for part_name, part in parts.items()
            for name, tensor in part.state_dict().items()
        }
        alike = defaultdict(list)  # One kernel can serve a whole list of one type on one device.
        for tensor in self.tensors.values():
            alike[tensor.device, tensor.dtype].append(tensor)
        self._groups = list(alike.values())
        self._snapshots = [[tensor.clone() for tensor in group] for group in self._groups]

    def arrays(self) -> dict[str, np.ndarray]:
        """The state, valid until the next step: on the CPU it may share the tensors' memory."""
        return {name: tensor.cpu().contiguous().numpy() for name, tensor in self.tensors.items()}

    def misfit(self, arrays: Arrays, parts: Collection[str] | None = None) -> str | None:
        """The first way in which `arrays` cannot be loaded, in words."""
        for name, tensor in self._of(parts).items():
            if name not in arrays:
                return f"it lacks {name}"
            if arrays[name].shape != tensor.shape:
                return f"its {name} has shape {list(arrays[name].shape)}, not {list(tensor.shape)}"
        return None

    def load(self, arrays: Arrays, parts: Collection[str] | None = None) -> None:
        for name, tensor in self._of(parts).items():
            tensor.copy_(torch.from_numpy(arrays[name]))

    def _of(self, parts: Collection[str] | None) -> dict[str, Tensor]:
        return {
            name: tensor
            for name, tensor in self.tensors.items()
            if parts is None or name.partition(".")[0] in parts
        }

    def take_snapshot(self) -> None:
        for snapshot, group in zip(self._snapshots, self._groups, strict=True):
            torch._foreach_copy_(snapshot, group)

    def restore_snapshot(self) -> None:
        for snapshot, group in zip(self._snapshots, self._groups, strict=True):
            torch._foreach_copy_(group, snapshot)

    def norm(self) -> Tensor:
        """Finite unless a weight or moment is a NaN, infinite, or too large to be squared."""
        weights = [tensor for tensor in self.tensors.values() if tensor.dtype == torch.float32]
        return torch.nn.utils.get_total_norm(weights)
