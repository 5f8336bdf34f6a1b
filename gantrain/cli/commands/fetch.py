"""`gantrain fetch`."""

import shlex

from gantrain.api.fetching import FetchOptions, fetch
from gantrain.config.flags import Overrides
from gantrain.runtime import console

Options = FetchOptions


def run(overrides: Overrides) -> None:
    options = Options(**overrides)
    for network, value in fetch(options).items():
        name, use = getattr(options, network), "train" if network == "backbone" else "score"
        console.info(f"{name} is on this machine, which can now {use} offline.")
        if value != name:
            console.info(f"On another machine, pass --{network} {shlex.quote(value)}")
