"""Moved to gantrain.importers.read."""

from gantrain.importers.read import read_weights as read_weights
from gantrain.importers.read import weights_file as weights_file
