"""torch.compile, with its failures explained."""

from collections.abc import Callable
from typing import Any

import torch

from gantrain.errors import UsageError, setting


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    # Otherwise the compiler chooses among kernels by timing them, and so differently each time.
    options: Any = {"deterministic": torch.are_deterministic_algorithms_enabled()}
    optimised = torch.compile(function, dynamic=False, options=options)

    def call(*arguments: Any) -> Any:
        try:
            return optimised(*arguments)
        except Exception as error:
            # The compiler's exceptions have no public base class.
            if not type(error).__module__.startswith(("torch._dynamo", "torch._inductor")):
                raise
            reason = " ".join(str(error).strip().splitlines()[:2])[:200]
            raise UsageError(
                f"Compiling failed ({reason}).\nIt needs a C++ compiler, and Triton on CUDA. "
                f"Install them, or drop {setting('compile')}."
            ) from None

    return call
