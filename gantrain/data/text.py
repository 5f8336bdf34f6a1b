"""Names and reasons in messages, kept short however many or long they are."""

from collections.abc import Collection

from gantrain.errors import short_list


def shorten(text: str, length: int = 60) -> str:
    """Drops the middle, as both ends of a path say more."""
    return text if len(text) <= length else f"{text[: length // 2]}...{text[3 - length // 2 :]}"


def abbreviate(names: Collection[str], limit: int = 8) -> str:
    return short_list([shorten(name) for name in names], limit)


def reason(problem: Exception) -> str:
    """Why a picture is skipped."""
    if isinstance(problem, OSError):
        return f"cannot be read ({problem.strerror or problem})"
    return shorten(str(problem), 200)
