"""CUDA graphs, emulated on a CPU: a replay repeats the recorded operations, on the same memory and
with the same scalars, and runs no Python in between.
"""

from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

# These read a tensor's values on the host, or make a tensor from values on the host.
_FORBIDDEN = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "lift_fresh"}


class Call(NamedTuple):
    function: object
    arguments: tuple
    options: dict
    result: object

    def signature(self):
        """All that a graph would freeze: the operation, its shapes and its scalars."""
        described = tree_map(
            lambda x: (x.shape, x.dtype) if torch.is_tensor(x) else x,
            (self.arguments, self.options),
        )
        return str(self.function), str(described)


class EmulatedGraph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []
        self.__enter__()

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        if function.overloadpacket.__name__ in _FORBIDDEN:
            raise RuntimeError(f"{function} is not permitted while capturing")
        result = function(*arguments, **(options or {}))
        # Aliases keep the memory, and the strides of this moment.
        kept = tree_map(
            lambda x: x.detach() if torch.is_tensor(x) else x, (arguments, options or {}, result)
        )
        self.calls.append(Call(function, *kept))
        return result

    def capture_end(self):
        self.__exit__(None, None, None)

    @torch.no_grad()
    def replay(self):
        for function, arguments, options, result in self.calls:
            if not function.is_view and torch.Tag.inplace_view not in function.tags:
                fresh = function(*arguments, **options)
                for old, new in zip(tree_leaves(result), tree_leaves(fresh), strict=True):
                    if torch.is_tensor(old) and old.data_ptr() != new.data_ptr():
                        old.copy_(new)


class EmulatedGraphs:
    side_stream = staticmethod(nullcontext)

    def __init__(self):
        self.graphs = []

    def begin(self):
        self.graphs.append(EmulatedGraph())
        return self.graphs[-1]

    def recover(self):
        pass
