"""Opening pictures to be scored, through the reader and the cache that training uses."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

from gantrain.config.data import FOLDERS, DataSettings, stored_data_settings
from gantrain.data.catalog import Catalog
from gantrain.data.opening import open_catalog, open_data, open_held_out, open_other
from gantrain.data.pairs import Examples
from gantrain.errors import UsageError, renaming, setting
from gantrain.runs.checkpoint import Header
from gantrain.runtime import console


def data_settings(stored: Mapping[str, Any], overrides: Mapping[str, Any]) -> DataSettings:
    """How to read a checkpoint's real pictures: as it trained, but with no augmentation."""
    plain = {"dataset_aug_prob": 0.0, "mirror": False}
    return stored_data_settings(stored, **plain, **overrides)


@contextmanager
def open_pictures(
    settings: DataSettings, classes: Sequence[str] = (), name: str = "data"
) -> Iterator[Catalog]:
    """The pictures of `settings.data`, which the user gave as the setting `name`."""
    with ExitStack() as stack:
        catalog = None
        if settings.conditional:
            with suppress(UsageError):  # A conditional model may be scored on unlabelled data.
                catalog = stack.enter_context(open_catalog(settings, classes))
        if catalog is None:
            unlabelled = replace(settings, conditional=False, labels=FOLDERS, label_column=None)
            with renaming(data=name):
                catalog = stack.enter_context(open_catalog(unlabelled))
        if skipped := catalog.stats.skipped:
            files = console.pluralize(len(skipped), "file")
            console.warn(f"Skipped {files} of {setting(name)}, such as {min(skipped)}")
        yield catalog


def held_out_pairs(settings: DataSettings, classes: Sequence[str]) -> Examples | None:
    if not settings.guides:
        return None
    try:
        with open_data(settings, classes) as data:
            return data.held_out and data.held_out.examples(classes)
    except UsageError as error:
        reason = error.message.partition("\n")[0]
        console.warn(f"Scoring on the checkpoint's own guides, without `following`. {reason}")
        return None


@contextmanager
def open_test_data(
    header: Header, overrides: Mapping[str, Any], locations: Sequence[str]
) -> Iterator[Catalog]:
    """The pictures at `locations`, or else the held-out split of the checkpoint's data."""
    settings = data_settings(header.settings, overrides)
    catalog: Catalog | None
    with ExitStack() as stack:
        if locations:
            with renaming(data="test_data"):
                catalog = stack.enter_context(open_other(settings, locations, header.classes))
        elif (catalog := stack.enter_context(open_held_out(settings, header.classes))) is None:
            raise UsageError(
                "This test needs labelled pictures that the run never saw, and its data has no "
                f"such split. Give some as {setting('test_data')}."
            )
        yield catalog
