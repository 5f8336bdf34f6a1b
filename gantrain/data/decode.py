from gantrain.data.sources.base import NOT_A_PICTURE  # noqa: F401
