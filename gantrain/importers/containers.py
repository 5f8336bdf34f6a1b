"""Opening other programs' files without running anything that they hold.

A pickle names functions and calls them, and NVIDIA's also hold source code to be executed. Here
every name is either resolved to an inert stand-in, or refused.
"""

import argparse
import collections
import io
import pickle
import re
import warnings
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch import Tensor

from gantrain.errors import command

_ZIP_START = b"PK\x03\x04"
_OLD_TORCH_START = pickle.dumps(torch.serialization.MAGIC_NUMBER, protocol=2)
_PICKLE_START = b"\x80"
# Forks build discriminators from these packages' classes. The generator can be read without them.
_LAYER_PACKAGES = ("torch.nn.modules.", "timm.", "training.", "pg_modules.")


class Unsupported(Exception):
    """The file cannot be used. The message continues its name: "is ...", "holds ..."."""


def train_instead(**settings: Any) -> str:
    return (
        f"To train a new model on the same pictures: {command('train', data='FOLDER', **settings)}"
    )


def load(path: Path) -> Any:
    """What `torch.save` or NVIDIA's trainer wrote, as plain containers and tensors; or None."""
    with path.open("rb") as file:
        start = file.read(len(_OLD_TORCH_START))
        file.seek(0)
        if not start.startswith((_ZIP_START, _PICKLE_START)):
            return None
        by_torch = start.startswith((_ZIP_START, _OLD_TORCH_START))
        try:
            return _torch_load(file) if by_torch else _InertUnpickler(file).load()
        except Unsupported:
            raise
        except Exception:  # A corrupt file can fail in any way.
            raise Unsupported(
                "is truncated or corrupt, or holds no model.\nCopy or download it again."
            ) from None


def _torch_load(file: BinaryIO) -> Any:
    try:
        # rosinality's trainer saves its command line. torch warns about files that we refuse.
        with (
            torch.serialization.safe_globals([argparse.Namespace]),
            warnings.catch_warnings(action="ignore"),
        ):
            return torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        if named := re.search(r"GLOBAL (\S+)", str(error)):
            raise _refusal(named[1]) from None
        raise


def _refusal(name: str) -> Unsupported:
    if name in ("dnnlib.tflib.network.Network", "tfutil.Network"):
        return Unsupported(
            "holds a TensorFlow network, from NVIDIA's older StyleGAN code.\n"
            "If it is a StyleGAN2, convert it in a clone of NVIDIA's stylegan2-ada-pytorch, and "
            "import the result: python legacy.py --source=FILE --dest=converted.pkl"
        )
    return Unsupported(
        f"asks for {name[:100]}, which is not on the list of what a model may hold. "
        "Nothing in it was run.\nUse a file as NVIDIA's, rosinality's or stylegan2_pytorch's "
        "trainer wrote it."
    )


class _Ignored:
    """Stands in for a fork's layers, and for NumPy values: gains that follow from the shapes."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def _view(storage: Any, offset: int, shape: Any, strides: Any, *ignored: Any) -> Tensor:
    with warnings.catch_warnings(action="ignore"):  # torch has deprecated its own storages.
        flat = torch.empty(0, dtype=storage.dtype).set_(storage)
    if torch.Size(shape).numel() > len(flat):
        raise ValueError("a tensor that is larger than its data")
    return flat.as_strided(shape, strides, offset)


_STAND_INS: dict[str, Any] = {
    # A module becomes the dictionary of its attributes, and its source code is dropped.
    "torch_utils.persistence._reconstruct_persistent_obj": lambda described: described["state"],
    # torch's own function would unpickle these bytes with no restrictions.
    "torch.storage._load_from_bytes": lambda content: _torch_load(io.BytesIO(content)),
    "torch._utils._rebuild_tensor_v2": _view,
    "torch._utils._rebuild_parameter": lambda tensor, *ignored: tensor,
    "collections.OrderedDict": collections.OrderedDict,
    "dnnlib.util.EasyDict": collections.OrderedDict,
    "builtins.set": set,
    "numpy.dtype": _Ignored,
    "numpy.ndarray": _Ignored,
    **{
        f"numpy.{core}.multiarray.{name}": _Ignored
        for core in ("core", "_core")
        for name in ("scalar", "_reconstruct")
    },
}


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        default = _Ignored if module.startswith(_LAYER_PACKAGES) else None
        if (stand_in := _STAND_INS.get(f"{module}.{name}", default)) is None:
            raise _refusal(f"{module}.{name}")
        # A pickle can set attributes on whatever it is given, so it gets a disposable copy.
        if isinstance(stand_in, type):
            return type(name, (stand_in,), {})
        return lambda *arguments: stand_in(*arguments)
