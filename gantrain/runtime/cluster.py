"""What a scheduler or an outside launcher tells us through the environment."""

import os
import re
import sys
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Protocol
from urllib.parse import urlparse

from gantrain.errors import UsageError, setting

Environment = Mapping[str, str]

# Without these, a process runs alone.
RANK_VARIABLES = ("RANK", "WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "JSM_NAMESPACE_SIZE")
_TERMINAL = "/dev/tty"  # It opens only in a process that has one.


@dataclass(frozen=True)
class RankInfo:
    """This process's rank, and where the ranks rendezvous."""

    rank: int = 0
    world_size: int = 1
    local_rank: int = 0  # among the processes on this machine
    url: str = "env://"
    spawned: bool = False  # by gantrain, whose own store is at MASTER_ADDR:MASTER_PORT


class RankSettings(Protocol):
    @property
    def rank(self) -> int | None: ...
    @property
    def world_size(self) -> int | None: ...
    @property
    def dist_url(self) -> str | None: ...


def find_rank(settings: RankSettings, environment: Environment) -> RankInfo | None:
    """The rank from --rank or from a launcher. None if gantrain should start the processes."""
    if settings.rank is not None:
        rank_info = _from_flags(settings.rank, settings, environment)
    elif launched := _torchrun(environment) or _slurm(environment) or _jsrun(environment):
        rank_info = launched
    elif settings.dist_url:
        raise UsageError(
            f"{setting('dist_url')} needs {setting('rank')} and {setting('world_size')}, or a "
            "launcher that sets them."
        )
    else:
        return None

    if settings.world_size not in (None, rank_info.world_size):
        raise UsageError(
            f"{setting('world_size')} is {settings.world_size}, but the launcher started "
            f"{rank_info.world_size} processes. Drop {setting('world_size')}."
        )
    if not 0 <= rank_info.rank < rank_info.world_size:
        raise UsageError(
            f"There is no rank {rank_info.rank} among {rank_info.world_size} processes: "
            "ranks count from 0."
        )
    url = settings.dist_url or rank_info.url
    if rank_info.world_size > 1:
        _check_rendezvous(url, environment)
    return RankInfo(rank_info.rank, rank_info.world_size, rank_info.local_rank, url)


def _check_rendezvous(url: str, environment: Environment) -> None:
    """Refuse an address on which torch would hang, or fail with a traceback."""
    missing = [name for name in ("MASTER_ADDR", "MASTER_PORT") if not environment.get(name)]
    if url == "env://" and missing:
        raise UsageError(
            f"The processes cannot find each other. Set {' and '.join(missing)}, "
            f"or pass {setting('dist_url', 'tcp://HOST:PORT')}, naming the machine of rank 0."
        )
    if url.startswith("file://"):
        path = Path(urlparse(url).path.removeprefix("/" if sys.platform == "win32" else ""))
        is_usable = os.path.isdir(path.parent) and os.access(path.parent, os.W_OK)  # noqa: PTH112
        if not is_usable or os.path.isdir(path):  # noqa: PTH112 (Path raises for a long name)
            raise UsageError(
                f"{setting('dist_url', url)} must name a new file in a writable folder, and {path} "
                "is not one. Create the folder, or give another absolute path, as in "
                "file:///shared/job1."
            )
        return
    port = environment["MASTER_PORT"] if url == "env://" else url.rpartition(":")[2]
    if not (port.strip().isdecimal() and 0 < int(port) < 2**16):
        raise UsageError(f"MASTER_PORT must be a number from 1 to 65535, not {port!r}.")


def _from_flags(rank: int, settings: RankSettings, environment: Environment) -> RankInfo:
    if settings.world_size is None:
        raise UsageError(
            f"{setting('rank')} needs {setting('world_size')}: how many processes are there in all?"
        )
    return RankInfo(rank, settings.world_size, _integer(environment, "LOCAL_RANK"))


def _torchrun(environment: Environment) -> RankInfo | None:
    """Also a Kubeflow PyTorchJob, whose pods hold one process each and have no LOCAL_RANK."""
    if "RANK" not in environment or "WORLD_SIZE" not in environment:
        return None
    per_pod = environment.get("PET_NPROC_PER_NODE", "")
    if "LOCAL_RANK" not in environment and per_pod.isdecimal() and int(per_pod) > 1:
        raise UsageError(
            f"This PyTorchJob expects {per_pod} processes in each pod. "
            "Start them with: torchrun -m gantrain ..."
        )
    rank, size, local = (
        _integer(environment, name) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK")
    )
    return RankInfo(rank, size, local)


def _slurm(environment: Environment) -> RankInfo | None:
    # A batch script has SLURM_PROCID and SLURM_NTASKS too, but only srun starts a step.
    world_size = _integer(environment, "SLURM_STEP_NUM_TASKS")
    if world_size < 2 or _is_in_sruns_shell(environment):
        return None
    nodes = environment.get("SLURM_STEP_NODELIST") or environment.get("SLURM_JOB_NODELIST", "")
    step = f"{environment.get('SLURM_JOB_ID')}.{environment.get('SLURM_STEP_ID')}"
    return RankInfo(
        _integer(environment, "SLURM_PROCID"),
        world_size,
        _integer(environment, "SLURM_LOCALID"),
        _rendezvous_url(environment, first_host(nodes), step),
    )


def _is_in_sruns_shell(environment: Environment) -> bool:
    """Whether this was typed into `srun --pty bash`, whose other tasks will never run it."""
    if "SLURM_PTY_PORT" not in environment or environment.get("SLURM_TASK_PID") == str(os.getpid()):
        return False
    # The tasks of an srun that is typed there inherit the variable, but not the terminal.
    try:
        os.close(os.open(_TERMINAL, os.O_RDONLY))
    except OSError:
        return False
    return True


def _jsrun(environment: Environment) -> RankInfo | None:
    world_size = _integer(environment, "JSM_NAMESPACE_SIZE")
    if world_size < 2:
        return None
    # The list alternates names and slot counts. First is the launch node, which runs no rank.
    hosts = environment.get("LSB_MCPU_HOSTS", "").split()[::2]
    return RankInfo(
        _integer(environment, "JSM_NAMESPACE_RANK"),
        world_size,
        _integer(environment, "JSM_NAMESPACE_LOCAL_RANK"),
        _rendezvous_url(environment, "".join(hosts[:2][-1:]), environment.get("LSB_JOBID", "")),
    )


def first_host(node_list: str) -> str:
    """`gpu[07-09,12],login` begins with `gpu07`."""
    return re.sub(r"\[(\w+)[^\]]*\]", r"\1", node_list).split(",")[0]


def _rendezvous_url(environment: Environment, host: str, job: str) -> str:
    # All ranks must derive the same port on their own. The range is below the ephemeral ports.
    port = environment.get("MASTER_PORT") or 20000 + zlib.crc32(job.encode()) % 10000
    host = environment.get("MASTER_ADDR") or host
    if not host:
        return "env://"
    return f"tcp://[{host}]:{port}" if ":" in host else f"tcp://{host}:{port}"


def _integer(environment: Environment, name: str) -> int:
    try:
        return int(environment.get(name) or 0)
    except ValueError:
        raise UsageError(f"{name} must be a whole number, not {environment[name]!r}.") from None


@dataclass
class Job:
    """Tells a scheduler's restart, which repeats `--new`, from a user's new command."""

    names: list[str] = field(default_factory=list)  # this job's identifiers
    restarts: list[str] = field(default_factory=list)  # those that mean a restart, if seen before

    def add(self, name: str, *, shows_restart: bool) -> None:
        self.names.append(name)
        if shows_restart:
            self.restarts.append(name)


def find_job(environment: Environment) -> Job:
    job = Job()
    if name := environment.get("GANTRAIN_JOB_ID"):
        job.add(f"named {name}", shows_restart=True)
    # An id alone is not enough: people run many commands in one allocation, and reuse run ids.
    for variable, counter in (
        ("SLURM_JOB_ID", "SLURM_RESTART_COUNT"),
        ("TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT"),
    ):
        if name := environment.get(variable):
            job.add(f"{variable} {name}", shows_restart=_integer(environment, counter) > 0)
    # torchrun counts no restart when a node joins or leaves, but each agent has a log folder of
    # its own: <folder>/attempt_0/<rank>/error.json.
    error_file = PurePath(environment.get("TORCHELASTIC_ERROR_FILE", ""))
    if len(error_file.parents) > 3:
        job.add(f"torchrun agent {error_file.parents[2].name}", shows_restart=True)
    return job
