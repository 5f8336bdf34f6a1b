"""`gantrain fetch`."""

from gantrain.api.fetching import FetchOptions, fetch
from gantrain.errors import setting
from gantrain.runtime import console

Options = FetchOptions


def run(options: Options) -> None:
    for network, value in fetch(options).items():
        name = getattr(options, network) or "Every preset's backbone"
        use = "train" if network == "backbone" else "score"
        console.info(f"{name} is on this machine, which can now {use} offline.")
        if value in (options.out, options.extractor_out):
            console.info(f"On another machine, pass {setting(network, value)}")
