"""lightweight-gan's model_N.pt, which looks like stylegan2_pytorch's and holds other networks."""

from gantrain.importers.containers import Unsupported, train_instead
from gantrain.importers.model import Weights


def refuse(state: Weights) -> None:
    """Raise if these are its weights, with the command that trains on the same pictures."""
    if "G.out_conv.weight" not in state:
        return
    doublings = len({name.split(".")[2] for name in state if name.startswith("G.layers.")})
    mode = {1: {"greyscale": True}, 4: {"transparent": True}}.get(
        len(state["G.out_conv.weight"]), {}
    )
    raise Unsupported(
        "is a checkpoint of lightweight-gan, whose networks gantrain cannot import.\n"
        + train_instead(image_size=4 << doublings, **mode)
    )
