"""Labelled synthetic data: screening samples, writing them, and testing whether they help."""
