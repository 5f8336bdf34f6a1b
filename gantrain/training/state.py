"""All tensors of the training state, for checkpoints and for undoing a step."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from gantrain.runs.checkpoint import Arrays


class Part(Protocol):
    def state_dict(self) -> Mapping[str, Any]:
        """The part's own tensors, not copies. It updates them in place, and never replaces them."""
        ...


class State:
    def __init__(self, parts: Mapping[str, Part], *, on_host: str) -> None:
        """The part `on_host` has no snapshot, which a CUDA graph could not take. So it may change
        only once a step has succeeded.
        """
        self.tensors: dict[str, Tensor] = {
            f"{part_name}.{name}": tensor
            for part_name, part in parts.items()
            for name, tensor in part.state_dict().items()
        }
        self._snapshot = {name: x.clone() for name, x in self._of(parts.keys() - {on_host}).items()}
        groups = defaultdict(list)  # One kernel can copy all tensors of one type.
        for name, tensor in self._snapshot.items():
            groups[tensor.dtype].append(name)
        self._groups = [
            ([self.tensors[name] for name in names], [self._snapshot[name] for name in names])
            for names in groups.values()
        ]

    def arrays(self) -> dict[str, np.ndarray]:
        """Valid until the next step: on the CPU, the arrays may share the tensors' memory."""
        return {name: tensor.cpu().contiguous().numpy() for name, tensor in self.tensors.items()}

    def find_mismatch(self, arrays: Arrays, parts: Collection[str] | None = None) -> str | None:
        """Describes the first tensor that `arrays` lacks, or has in another shape."""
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
        for live, snapshot in self._groups:
            torch._foreach_copy_(snapshot, live)

    def restore_snapshot(self) -> None:
        for live, snapshot in self._groups:
            torch._foreach_copy_(live, snapshot)

    def changes_since_snapshot(self) -> dict[str, Tensor]:
        """Each tensor's change, as a vector on the CPU."""
        return {
            name: (self.tensors[name].float() - before.float()).flatten().cpu()
            for name, before in self._snapshot.items()
        }

    def norm(self) -> Tensor:
        """Finite unless a weight or moment is a NaN, infinite, or too large to be squared."""
        weights = [tensor for tensor in self.tensors.values() if tensor.dtype == torch.float32]
        return torch.nn.utils.get_total_norm(weights)
