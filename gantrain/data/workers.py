from gantrain.data.cache.workers import Workers, cores  # noqa: F401
