"""Messages as the page shows them."""

from gantrain.errors import GantrainError, Named, as_flags, spell

# The page's own names for the settings that it has a control for.
_LABELS = {
    "around": "Seed",
    "class_": "Class",
    "edit": "Directions",
    "mix_from": "From layer",
    "mix_seeds": "Mix",
    "seeds": "Seed",
    "trunc_psi": "Truncation",
}


def error_message(error: Exception) -> str:
    if isinstance(error, GantrainError):
        return spell(error.message, as_words)
    return f"Something failed unexpectedly ({type(error).__name__}). See the studio's terminal."


def as_words(command: str | None, settings: list[Named]) -> str:
    """A whole command is typed in a terminal, so it keeps its flags."""
    if settings and settings[0].typed == "module:Class":  # Only a new start can import that.
        command = command or "studio"
    if command:
        return f"`{as_flags(command, settings)}`"
    return " ".join(map(_in_quotes, settings))


def _in_quotes(setting: Named) -> str:
    label = _LABELS.get(setting.name) or setting.name.replace("_", " ").capitalize()
    return f"“{label}”" if setting.literal in (None, "True") else f"“{label}: {setting.typed}”"
