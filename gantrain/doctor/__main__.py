"""The supervisor process. It prints each result as a line of JSON."""

import json
import os
import sys
from pathlib import Path

from gantrain.doctor.checks import DoctorOptions, run_checks

if __name__ == "__main__":
    # Whatever a library prints must not end up among the results.
    results = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for result in run_checks(DoctorOptions(**json.loads(sys.argv[1])), Path(sys.argv[2])):
        print(json.dumps(result), file=results, flush=True)
