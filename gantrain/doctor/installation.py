"""Checks of the installed packages, the disks and the pretrained weights."""

import os
import platform
import shutil
import tempfile
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from gantrain.config.method import backbone_download_hints
from gantrain.errors import GantrainError, command
from gantrain.recipes.presets import PRESETS
from gantrain.runtime import console, downloads, files
from gantrain.runtime.version import __version__

_MIN_FREE_BYTES = 10**9


def check_versions() -> str:
    """The installed packages meet gantrain's requirements."""
    try:
        requirements = list(map(Requirement, metadata.requires("gantrain") or []))
    except metadata.PackageNotFoundError:  # It runs from a clone that was never installed.
        requirements = []
    for requirement in requirements:
        if requirement.marker and not requirement.marker.evaluate({"extra": ""}):
            continue
        version = _version(requirement.name)
        if not version or not requirement.specifier.contains(version, prereleases=True):
            raise GantrainError(
                f"gantrain needs {requirement}, and finds {version or 'none'}.\n"
                f'Run: pip install "{requirement.name}{requirement.specifier}"'
            )
    libraries = ", ".join(f"{name} {_version(name)}" for name in ("torch", "timm", "pillow"))
    return (
        f"gantrain {__version__}, Python {platform.python_version()}, {libraries}, "
        f"on {platform.system()} {platform.machine()}"
    )


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def check_folder(folder: str | None) -> str:
    """A file can be written where `folder` (None: the cache) is or would be. Nothing is left."""
    from gantrain.data.cache import default_folder

    path = Path(folder or default_folder()).absolute()
    existing = next(part for part in (path, *path.parents) if os.path.lexists(part))
    with files.writing(path), tempfile.TemporaryDirectory(dir=existing) as temporary:
        probe, content = Path(temporary, "probe"), os.urandom(1 << 20)
        files.write_atomically(probe, content)
        if probe.read_bytes() != content:
            raise GantrainError(f"A file in {existing} reads back other than it was written.")
        with files.locked(Path(temporary, "lock"), wait_seconds=0) as has_locks:
            free = shutil.disk_usage(existing).free
    if free < _MIN_FREE_BYTES:
        raise GantrainError(
            f"{path} has only {console.format_size(free)} free.\n"
            f"Free {console.format_size(_MIN_FREE_BYTES)} or more, or choose another folder."
        )
    no_locks = "" if has_locks else "; it has no file locks, so never start one run twice"
    return f"{path} is writable, with {console.format_size(free)} free{no_locks}"


def check_backbone() -> str:
    return "; ".join(map(_check_model, PRESETS["laptop"].backbone.split("+")))


def _check_model(model: str) -> str:
    import timm

    from gantrain.networks.backbone.pretrained import read_weights

    config = timm.models.get_pretrained_cfg(model)
    assert config and config.hf_hub_id
    hints = backbone_download_hints(PRESETS["laptop"].backbone)
    cached = downloads.cached_or_reachable(config.hf_hub_id, f"the backbone {model}", hints)
    if not cached:
        return f"{model} can be downloaded"
    try:
        read_weights(cached)
    except GantrainError:
        raise GantrainError(
            f"The downloaded {model} is corrupt.\n"
            f"Delete {cached.resolve()}, and run `{command('fetch')}`."
        ) from None
    return f"{model} is downloaded"


def check_extractor() -> str:
    from gantrain.config.settings import Settings
    from gantrain.evaluation.extractors import check_available

    check_available(Settings.extractor)
    return f"{Settings.extractor} is downloaded, or can be"
