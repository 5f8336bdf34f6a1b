"""The cache of decoded pictures, which runs and ranks share: a store for each source and size."""

import hashlib
import math
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import PIL
import platformdirs

from gantrain.data.cache.store import Store
from gantrain.data.preprocess import Preprocessing
from gantrain.data.sources.base import Source
from gantrain.data.sources.folders import CACHE_TAG
from gantrain.errors import setting
from gantrain.runtime import console
from gantrain.runtime.files import Locked, delete, locked

_VERSION = 3  # Raise it whenever decoding or preprocessing would give other pixels.


def default_folder() -> Path:
    return platformdirs.user_cache_path("gantrain", appauthor=False, opinion=False)


class Cache:
    def __init__(self, folder: Path, budget_bytes: float) -> None:
        self.folder = folder / "pictures"
        self.budget_bytes = budget_bytes
        self._in_use: set[Path] = set()
        self._has_warned = False

    def reserve(self, source: Source, preprocessing: Preprocessing) -> Path:
        """The store's folder, which this run will not evict."""
        key = ascii((_VERSION, PIL.__version__, source.cache_key, preprocessing.cache_key))
        folder = self.folder / hashlib.sha256(key.encode()).hexdigest()[:24]
        self._in_use.add(folder)
        return folder

    @contextmanager
    def store(self, source: Source, preprocessing: Preprocessing) -> Iterator[Store]:
        """The source's store, locked. Without a usable disk, one that keeps nothing."""
        folder = self.reserve(source, preprocessing)
        with ExitStack() as stack:
            try:
                folder.mkdir(parents=True, exist_ok=True)
                (self.folder / CACHE_TAG).write_text("Signature: 8a477f597d28d172789f06886806bc55")
                try:
                    stack.enter_context(locked(folder / "lock", wait_seconds=1))
                except Locked:
                    console.info(f"Waiting for another process that is reading {source.path}.")
                    stack.enter_context(locked(folder / "lock", wait_seconds=math.inf))
                os.utime(folder)
                store = stack.enter_context(closing(Store(folder)))
            except OSError as error:
                if not self._has_warned:
                    console.warn(
                        f"Cannot use the cache in {self.folder} ({error}), so pictures are decoded "
                        f"as they are needed. Choose another place with {setting('cache_dir')}."
                    )
                store, self._has_warned = Store(None), True
            yield store

    def make_room(self, wanted_bytes: int) -> int:
        """Evict the least recently used stores until `wanted_bytes` fit. Returns the free room."""
        try:
            sizes = {path.parent: path.stat().st_size for path in self.folder.glob("*/pixels")}
            for folder in sorted(set(sizes) - self._in_use, key=os.path.getmtime):
                if sum(sizes.values()) + wanted_bytes <= self.budget_bytes or not self.budget_bytes:
                    break
                if _evict(folder):
                    del sizes[folder]
            free = shutil.disk_usage(self.folder).free
        except OSError:
            return 0
        # Checkpoints matter more than the cache, so it leaves as much free as it takes.
        used = sum(sizes.values())
        return int(max(0, min(self.budget_bytes, (free + used) / 2) - used))


def _evict(folder: Path) -> bool:
    """A run that has the pixels open keeps them until it ends. On Windows, the store then stays."""
    with suppress(Locked, OSError), locked(folder / "lock", wait_seconds=0):
        if delete(folder / "pixels"):
            for path in set(folder.iterdir()) - {folder / "lock"}:
                delete(path)
            return True
    return False
