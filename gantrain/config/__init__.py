"""The settings, their checks, and how they resolve. Nothing here imports torch."""
