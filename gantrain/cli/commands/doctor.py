"""`gantrain doctor`."""

import json
import textwrap
from dataclasses import dataclass

from gantrain.config.flags import flag
from gantrain.doctor import results_as_they_come
from gantrain.doctor.checks import DoctorOptions, Result
from gantrain.errors import GantrainError
from gantrain.runtime import console, signals


@dataclass(frozen=True, kw_only=True)
class Options(DoctorOptions):
    json: bool = flag(False, help="Print JSON, for programs.")


def run(options: Options) -> None:
    as_json, results = options.json, []
    with signals.handled_by(signals.stop_now):  # so that SIGTERM also ends the child processes
        for result in results_as_they_come(options):
            results.append(result)
            if not as_json:
                console.info(_format(result))
    failed = [result["name"] for result in results if result["status"] == "failed"]
    if as_json:
        console.info(json.dumps({"passed": not failed, "checks": results}, indent=2))
    if failed:
        raise GantrainError(
            f"{console.pluralize(len(failed), 'check')} failed: {', '.join(failed)}."
        )
    if not as_json:
        console.info("No check failed.")


def _format(result: Result) -> str:
    status = "FAILED" if result["status"] == "failed" else result["status"]
    line = f"{status:<8}{result['name']:<21} {result['detail']}"
    return f"{line}\n{textwrap.indent(result['cure'], ' ' * 30)}".rstrip()
