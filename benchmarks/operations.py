"""What one training step asks of a GPU, counted on any machine.

python -m benchmarks.operations

Operations are those that launch a kernel, so views and allocations are left out, and a `foreach`
that CUDA cannot fuse counts once for each tensor. They are counted on the CPU in bf16, with the
GPU's branches, on narrow networks: the count hardly depends on the widths. The rest is counted on
the meta device, at the real widths.
"""

import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.flop_counter import flop_registry

from benchmarks.common import make_trainer, random_pixels, table
from gantrain.doctor.training import untrained_backbone
from gantrain.networks.ops.platform import as_on_a_gpu
from gantrain.recipes.presets import PRESETS
from gantrain.runtime.cluster import RankInfo
from gantrain.runtime.distributed import ProcessGroup

CASES = {"fast": 128, "stylegan2": 256}
_NO_KERNEL = ("empty", "new_empty", "_unsafe_view", "detach", "lift_fresh", "_local_scalar_dense")
_EMULATED_IN_BF16 = (
    "convolution",
    "convolution_backward",
    "mm",
    "bmm",
    "addmm",
)  # slowly, by most CPUs
_LARGEST_REAL_KERNEL = 16  # a transformer's patch


def _run(function, arguments, options, inputs):
    name = function.overloadpacket.__name__
    if name == "_fused_adam_" and inputs[0].is_meta:
        return None  # It has no meta kernel.
    if name not in _EMULATED_IN_BF16 or inputs[0].dtype != torch.bfloat16:
        return function(*arguments, **options)
    result = function(*tree_map_only(torch.Tensor, torch.Tensor.float, arguments), **options)
    return tree_map_only(torch.Tensor, torch.Tensor.bfloat16, result)


def launches(name: str, arguments) -> int:
    """A `foreach` is one kernel only if its lists are alike and their tensors have no gaps."""
    if not name.startswith("_foreach_"):
        return 1
    lists = [x for x in arguments if isinstance(x, list | tuple) and torch.is_tensor(x[0])]
    layouts = {tuple(map(_layout, tensors)) for tensors in lists}
    converts = name == "_foreach_copy_"
    types = {(converts and n, x.dtype) for n, tensors in enumerate(lists) for x in tensors}
    is_dense = all(
        x.stride() == torch.empty_like(x).stride() or x.is_contiguous() for x in lists[0]
    )
    return 1 if len(layouts) == 1 and len(types) == 1 + converts and is_dense else len(lists[0])


def _layout(x):
    return x.shape, tuple(step for step, size in zip(x.stride(), x.shape, strict=True) if size > 1)


class Counts(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.totals = Counter()

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        name, options = function.overloadpacket.__name__, options or {}
        inputs = [x for x in tree_leaves((arguments, options)) if torch.is_tensor(x)]
        on_device = any(x.is_meta for x in inputs)
        if name == "_local_scalar_dense" and on_device:
            self.totals["syncs"] += 1
            return 0
        if name == "_to_copy" and on_device and str(options.get("device")) == "cpu":
            self.totals["syncs"] += 1
            return torch.zeros(inputs[0].shape, dtype=inputs[0].dtype)
        result = _run(function, arguments, options, inputs)
        if name in ("_to_copy", "copy_") and result.is_meta and not inputs[-1].is_meta:
            self.totals["copies"] += 1
        if name == "convolution" and max(arguments[1].shape[2:]) > _LARGEST_REAL_KERNEL:
            self.totals["large_kernels"] += 1
        if formula := flop_registry.get(function.overloadpacket):
            self.totals["flops"] += formula(*arguments, **options, out_val=result)
        if not (function.is_view or name.startswith(_NO_KERNEL)):
            self.totals["operations"] += (count := launches(name, arguments))
            self.totals["hidden"] += count - 1
        return result


def kinds_of_step(trainer) -> dict[int, float]:
    """A step for each set of lazy penalties, with its share of all steps. The plain one is last."""
    periods = [regularizer.every for regularizer in trainer.regularizers]
    cycle = range(max(periods, default=1))
    kinds = [tuple(step % every == 0 for every in periods) for step in cycle]
    firsts = sorted(set(kinds), reverse=True)
    return {kinds.index(kind): kinds.count(kind) / len(cycle) for kind in firsts}


def counts_at(trainer, steps) -> list[Counter]:
    batch, results, tolist = random_pixels(trainer), [], torch.Tensor.tolist
    trainer.augmentation.adapted_prob.fill_(0.5)
    # `tolist` does not go through the dispatcher, unless its tensor is first copied to the CPU.
    with as_on_a_gpu(), mock.patch("torch.Tensor.tolist", lambda x: tolist(x.cpu())):
        for step in (1, *steps):  # The first fills the caches.
            trainer.progress.step = step
            with Counts() as counts:
                trainer.train(batch)
            results.append(counts.totals)
    return results[1:]


def trainer_for(recipe: str, image_size: int, device: str):
    """On "cpu" a narrow one in bf16, and on "meta" the real one."""
    flags = {"recipe": recipe, "image_size": image_size, "init_from": "none"}
    if device == "cpu":
        flags |= {"network_capacity": 1, "fmap_max": 2, "batch_size": 2}
    precision = "bf16" if device == "cpu" else "fp32"
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch("gantrain.runtime.precision.choose_precision", lambda *_: precision),
    ):
        if recipe == "fast":  # The weights don't matter here, so none are downloaded.
            flags["backbone"] = str(untrained_backbone(PRESETS["laptop"].backbone, Path(folder)))
        return make_trainer(ProcessGroup(RankInfo(), torch.device(device)), **flags)


def row(recipe: str, image_size: int) -> list[str]:
    narrow, wide = (trainer_for(recipe, image_size, device) for device in ("cpu", "meta"))
    shares = kinds_of_step(wide)
    on_cpu, on_meta = counts_at(narrow, shares), counts_at(wide, shares)

    def mean(counts, name):
        return sum(share * each[name] for share, each in zip(shares.values(), counts, strict=True))

    return [
        f"`{recipe}`, {image_size} px",
        f"{on_cpu[-1]['operations']:,}",
        f"{mean(on_cpu, 'operations'):,.0f}",
        *(
            str(max(each[name] for each in on_meta))
            for name in ("syncs", "copies", "large_kernels")
        ),
        f"{mean(on_meta, 'flops') / wide.images_per_step / 1e9:.3g}",
    ]


def main() -> None:
    header = [
        *("A step", "Operations", "Mean with lazy penalties", "Host syncs"),
        *("Copies to the device", "Image-sized kernels", "GFLOP an image"),
    ]
    print(table(header, [row(*case) for case in CASES.items()]))


if __name__ == "__main__":
    main()
