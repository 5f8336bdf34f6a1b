"""Run a script, or gantrain, with its training time counted on the process's own CPU clock.

python -m benchmarks.core_clock SCRIPT|gantrain ARGUMENTS...

On one thread, that is the time it would take on a core of its own, however busy the machine is.
"""

import runpy
import sys
import time
from types import SimpleNamespace

if __name__ == "__main__":
    del sys.argv[0]
    if sys.argv[0] == "gantrain":
        from gantrain import cli
        from gantrain.loop import active_run, run

        run.time = active_run.time = SimpleNamespace(monotonic=time.process_time)
        cli.main()
    else:
        time.perf_counter = time.process_time
        runpy.run_path(sys.argv[0], run_name="__main__")
