from gantrain.data.reading.decode import NOT_A_PICTURE  # noqa: F401
