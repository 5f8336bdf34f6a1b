from gantrain.data.cache.workers import Workers  # noqa: F401
from gantrain.runtime.cores import cores  # noqa: F401
