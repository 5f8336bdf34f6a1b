"""Layers and operations that the network families share."""
