"""Telling the user how a run is going."""
