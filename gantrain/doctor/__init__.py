"""`gantrain doctor`: check that this machine can train, and say how to fix what fails."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from gantrain.config.flags import flags_of
from gantrain.doctor.checks import REINSTALL, DoctorOptions, Result
from gantrain.doctor.isolation import describe_crash
from gantrain.errors import spell
from gantrain.runtime.cluster import RANK_VARIABLES


def diagnose(**options: Any) -> list[Result]:
    """Run the checks of `gantrain doctor`, with each flag as a keyword: `device="cuda:1"`.

    Each result is a dict of `name`, `status` ("ok", "failed" or "skipped"), `detail`, `cure` and
    `seconds`. The checks run in other processes, so a crash in one is only a failed result.
    """
    return list(results_as_they_come(DoctorOptions.parse(**options)))


def results_as_they_come(options: DoctorOptions) -> Iterator[Result]:
    # A new interpreter can fork safely. The caller may have threads, or have initialised CUDA.
    environment = {name: value for name, value in os.environ.items() if name not in RANK_VARIABLES}
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        log = Path(scratch, "supervisor.log")
        values = {name: getattr(options, name) for name in flags_of(DoctorOptions)}
        arguments = [json.dumps(values), scratch]
        with log.open("wb") as stderr:
            supervisor = subprocess.Popen(
                [sys.executable, "-P", "-m", "gantrain.doctor", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env=environment,
                start_new_session=True,
            )
        with supervisor:
            try:
                for result in map(json.loads, supervisor.stdout or ()):
                    yield result | {key: spell(result[key]) for key in ("name", "detail", "cure")}
                status = supervisor.wait()
            finally:
                _kill_with_children(supervisor)
        if status:  # The supervisor does nothing but import the libraries.
            detail = describe_crash(status, log)
            yield Result(name="imports", status="failed", detail=detail, cure=REINSTALL, seconds=0)


def _kill_with_children(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None and sys.platform != "win32":
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
