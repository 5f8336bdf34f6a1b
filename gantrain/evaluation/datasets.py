"""Opening pictures to be scored, through the reader and the cache that training uses."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

from gantrain.config.data import FOLDERS, DataSettings, stored_data_settings
from gantrain.data.catalog import Catalog
from gantrain.data.loader import open_catalog
from gantrain.errors import UsageError, renaming, setting
from gantrain.runtime import console


def data_settings(stored: Mapping[str, Any], overrides: Mapping[str, Any]) -> DataSettings:
    """How to read a checkpoint's real pictures: as it trained, but with no maps or augmentation."""
    plain = {"attn_data": None, "dataset_aug_prob": 0.0, "mirror": False}
    return stored_data_settings(stored, **plain, **overrides)


@contextmanager
def open_pictures(settings: DataSettings, name: str = "data") -> Iterator[Catalog]:
    """The pictures of `settings.data`, which the user gave as the setting `name`."""
    with ExitStack() as stack:
        catalog = None
        if settings.conditional:
            with suppress(UsageError):  # A conditional model may be scored on unlabelled data.
                catalog = stack.enter_context(open_catalog(settings))
        if catalog is None:
            unlabelled = replace(settings, conditional=False, labels=FOLDERS, label_column=None)
            with renaming(data=name):
                catalog = stack.enter_context(open_catalog(unlabelled))
        if skipped := catalog.stats.skipped:
            files = console.pluralize(len(skipped), "file")
            console.warn(f"Skipped {files} of {setting(name)}, such as {min(skipped)}")
        yield catalog
