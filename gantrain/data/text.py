"""Users' names in messages, kept short however many or long they are."""

import itertools
from collections.abc import Collection

_MAX_NAME_LENGTH = 60


def shorten(text: str, length: int = _MAX_NAME_LENGTH) -> str:
    """Drops the middle, as both ends of a path say more."""
    return text if len(text) <= length else f"{text[: length // 2]}...{text[3 - length // 2 :]}"


def abbreviate(names: Collection[str], limit: int = 8) -> str:
    listed = ", ".join(map(shorten, itertools.islice(names, limit)))
    return listed + (f" and {len(names) - limit:,} more" if len(names) > limit else "")
