"""The commands as Python functions."""

import os

from gantrain.api import fetching

Location = str | os.PathLike[str]


def fetch(
    *,
    backbone: str | None = None,
    extractor: str | None = None,
    out: Location | None = None,
    extractor_out: Location | None = None,
) -> dict[str, str]:
    """Download the pretrained networks. Returns the keywords that make `train` use them."""
    options = fetching.FetchOptions.parse(
        backbone=backbone, extractor=extractor, out=out, extractor_out=extractor_out
    )
    return fetching.fetch(options)
