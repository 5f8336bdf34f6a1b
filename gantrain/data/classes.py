from gantrain.data.labels.classes import DIGESTS, LABELS, Classes, match_classes  # noqa: F401
