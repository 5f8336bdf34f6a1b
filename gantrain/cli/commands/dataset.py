"""`gantrain dataset`."""

import time

from gantrain.runtime import console
from gantrain.synthetic.options import DatasetOptions as Options

_SECONDS_BETWEEN_LINES = 30  # in a pipe, which shows no bar


def run(options: Options) -> None:
    from gantrain.synthetic.dataset import ClassTally, write_dataset

    last_line = time.monotonic()

    def print_progress(tally: ClassTally, is_final: bool) -> None:
        nonlocal last_line
        is_due = time.monotonic() - last_line > _SECONDS_BETWEEN_LINES
        if is_final or (is_due and not console.is_interactive()):
            last_line = time.monotonic()
            renamed = f" (the class {tally.name})" * (tally.name not in ("", tally.folder))
            real = f"{tally.real:,} real and " * options.top_up
            console.info(
                f"{tally.folder}{renamed}: {real}{tally.generated:,} generated"
                f"{' so far' * (not is_final)}. Dropped: {tally.dropped or 'none'}."
            )

    result = write_dataset(options, print_progress)
    console.info(
        f"{result['path']} holds {console.pluralize(result['pictures'], 'picture')}, "
        f"by {result['checkpoint']}. They are listed in {result['manifest']}."
    )
