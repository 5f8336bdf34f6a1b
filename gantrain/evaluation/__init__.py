"""Scoring generated pictures against real ones."""
