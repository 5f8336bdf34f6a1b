from gantrain.data.labels.conditions import UNPAIRED, pair  # noqa: F401
