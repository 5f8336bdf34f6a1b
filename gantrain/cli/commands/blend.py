"""`gantrain blend FIRST SECOND`."""

from gantrain.errors import UsageError, command
from gantrain.inference.blend_request import BlendRequest as Options
from gantrain.runtime import console

POSITIONAL = ("first", "second")


def run(options: Options) -> None:
    if not (options.first and options.second):
        raise UsageError(
            "Name two models, as in: gantrain blend checkpoints/base checkpoints/tuned"
        )

    from gantrain.api.pictures import blend

    given = {name: getattr(options, name) for name in ("weight", "fine_from", "recipe")}
    out = blend(options.first, options.second, options.out, **given)
    console.info(f"The blend is {out}")
    console.info(f"To see it: {command('generate', load_from=out, recipe=options.recipe)}")
