"""All communication between the ranks of a run. With one rank, every collective is a no-op.

Tensors are sent from the rank's device, because NCCL accepts no other. Messages are JSON or plain
bytes, never pickles.
"""

import json
import os
import socket
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from gantrain.errors import GantrainError, PeerLost, UsageError, setting
from gantrain.runtime.cluster import RankInfo
from gantrain.runtime.threads import call_with_timeout, in_background

_CHUNK_BYTES = 64 << 20  # A checkpoint is sent in chunks, to save device memory.
_SPIN_SECONDS = 2.0


class ProcessGroup:
    """Each collective takes `what`: the thing it waits for, for the message if it fails."""

    def __init__(
        self, rank_info: RankInfo, device: torch.device, timeout_seconds: float = 600
    ) -> None:
        self.rank, self.size = rank_info.rank, rank_info.world_size
        self.local_rank = rank_info.local_rank
        self.device = device
        self.timeout_seconds = timeout_seconds

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def all_reduce_sum(self, tensor: Tensor, what: str) -> Tensor:
        """Sum `tensor` over the ranks, in place. Unlike a maximum, a sum never loses a NaN."""
        if self.size > 1:
            with self.awaiting(what):
                self._run(dist.all_reduce, tensor)
        return tensor

    def all_reduce_max(self, values: list[int], what: str) -> list[int]:
        """The element-wise maximum of `values` over the ranks."""
        if self.size == 1:
            return values
        with self.awaiting(what):
            tensor = torch.tensor(values, device=self.device)
            self._run(dist.all_reduce, tensor, dist.ReduceOp.MAX)
            return tensor.tolist()

    def broadcast(self, content: bytes, what: str) -> bytes:
        """Rank 0's `content`, on every rank."""
        if self.size == 1:
            return content
        [length] = self.all_reduce_max([len(content) if self.is_main else 0], what)
        chunks = []
        with self.awaiting(what):
            for start in range(0, length, _CHUNK_BYTES):
                size = min(_CHUNK_BYTES, length - start)
                chunk = self._tensor(content[start : start + size], size)
                self._run(dist.broadcast, chunk, 0)
                if not self.is_main:
                    chunks.append(chunk.cpu().numpy().tobytes())
        return content if self.is_main else b"".join(chunks)

    def gather(self, message: Any, what: str) -> list[Any]:
        """Every rank's JSON `message`, in the order of the ranks."""
        content = json.dumps(message).encode()
        if self.size == 1:
            return [json.loads(content)]
        [length] = self.all_reduce_max([len(content)], what)
        with self.awaiting(what):
            own = self._tensor(content, length)
            tensors = [torch.empty_like(own) for _ in range(self.size)]
            self._run(dist.all_gather, tensors, own)
            return [json.loads(tensor.cpu().numpy().tobytes()) for tensor in tensors]

    def _run(self, collective: Callable[..., Any], *arguments: Any) -> None:
        work, deadline = collective(*arguments, async_op=True), time.monotonic() + _SPIN_SECONDS
        # NCCL's blocking wait sleeps between its polls, while the GPU stands idle. So it is left
        # only the long waits, and enforcing the timeout.
        while (
            self.device.type == "cuda" and not work.is_completed() and time.monotonic() < deadline
        ):
            time.sleep(0)  # Other threads may have work.
        work.wait()

    def _tensor(self, content: bytes, length: int) -> Tensor:
        padded = bytearray(content.ljust(length))
        return torch.frombuffer(padded, dtype=torch.uint8).to(self.device)

    def require_same(self, facts: Mapping[str, Any], cure: str) -> None:
        """Raise UsageError on every rank unless all have the same `facts`."""
        first, *others = self.gather(facts, "the comparison of the processes")
        for rank, theirs in enumerate(others, 1):
            for name in sorted({*first, *theirs}):
                if first.get(name) != theirs.get(name):
                    raise UsageError(
                        f"The processes differ in {name}: rank 0 has {first.get(name, 'none')}, "
                        f"and rank {rank} has {theirs.get(name, 'none')}.\n{cure}"
                    )

    @contextmanager
    def synchronized(self, what: str) -> Iterator[None]:
        """A block of any duration, with no collectives. A GantrainError in it reaches all ranks.

        A thread sends heartbeats meanwhile, so a slow rank is awaited but a frozen one times out.
        """
        if self.size == 1:
            yield
            return
        done = threading.Event()

        def send_heartbeats() -> None:
            anyone_busy = 1
            while anyone_busy:
                busy = not done.wait(min(1, self.timeout_seconds / 4))
                [anyone_busy] = self.all_reduce_max([int(busy)], what)

        all_done = in_background(send_heartbeats)
        failure = None
        try:
            yield
        except GantrainError as error:
            failure = [error.message, isinstance(error, UsageError)]
        finally:
            done.set()
        all_done.result()
        for rank, theirs in enumerate(self.gather(failure, what)):
            if theirs:
                message, is_usage = theirs
                kind = UsageError if is_usage else GantrainError
                raise kind(f"On rank {rank}: {message}" if rank else message)

    @contextmanager
    def awaiting(self, what: str) -> Iterator[None]:
        """Turn the error of a failed collective into PeerLost."""
        started = time.monotonic()
        try:
            yield
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, TimeoutError) as error:
            if time.monotonic() - started >= 0.9 * self.timeout_seconds:
                raise PeerLost(
                    f"Rank {self.rank} waited {self.timeout_seconds:g} s for {what}. Another "
                    "process is frozen, unreachable or was never started.\n"
                    f"If it is only slow, raise {setting('dist_timeout')}."
                ) from error
            # NCCL gives the cause on later lines, and a C++ stack trace follows.
            reason = " ".join(str(error).partition("Exception raised from")[0].split())[:1000]
            raise PeerLost(
                f"Rank {self.rank} lost the other processes while waiting for {what}. "
                f"Their output may say why.\n({reason})"
            ) from error


@contextmanager
def joined(
    rank_info: RankInfo, device: torch.device, backend: str | None, timeout_seconds: float
) -> Iterator[ProcessGroup]:
    group = ProcessGroup(rank_info, device, timeout_seconds)
    if group.size == 1:
        yield group
        return
    backend = _usable_backend(backend, device)
    timeout = timedelta(seconds=timeout_seconds)
    # Without this, NCCL's watchdog aborts the process on a timeout, before we can explain it.
    os.environ.setdefault("TORCH_NCCL_BLOCKING_WAIT", "1")
    address = f"{os.environ.get('MASTER_ADDR')}:{os.environ.get('MASTER_PORT')}"
    place = address if rank_info.url == "env://" else rank_info.url

    def join() -> None:
        if device.type == "cuda":
            torch.cuda.set_device(device)  # The current device is per thread.
        dist.init_process_group(
            backend,
            store=_store(rank_info, timeout),
            rank=rank_info.rank,
            world_size=rank_info.world_size,
            timeout=timeout,
            device_id=device if backend == "nccl" else None,
        )

    # torch's store can block past its timeout, in C++ where no signal handler runs.
    with group.awaiting(f"all {group.size} processes to join at {place}"):
        call_with_timeout(join, timeout_seconds)
    yield group
    # Only after success: with a peer gone, tearing the group down can hang.
    dist.destroy_process_group()


def _usable_backend(backend: str | None, device: torch.device) -> str:
    if not dist.is_available() or device.type == "mps":
        raise UsageError(f"This torch cannot share a run among processes on {device.type}.")
    has_nccl = device.type == "cuda" and dist.is_nccl_available()
    if backend == "nccl" and not has_nccl:
        raise UsageError(f"NCCL needs CUDA on Linux. Pass {setting('dist_backend', 'gloo')}.")
    return backend or ("nccl" if has_nccl else "gloo")


def _store(rank_info: RankInfo, timeout: timedelta) -> "dist.Store":
    if rank_info.spawned:
        host, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        return dist.TCPStore(host, port, timeout=timeout, use_libuv=sys.platform != "win32")
    store, _, _ = next(
        dist.rendezvous(rank_info.url, rank_info.rank, rank_info.world_size, timeout=timeout)
    )
    store.set_timeout(timeout)
    return dist.PrefixStore(_fresh_prefix(store, rank_info, timeout), store)


def _fresh_prefix(store: "dist.Store", rank_info: RankInfo, timeout: timedelta) -> str:
    """A new key prefix, which rank 0 hands to each running rank.

    torchrun keeps its store across restarts, so it still holds the dead ranks' addresses.
    """
    token = uuid.uuid4().hex
    if rank_info.rank == 0:
        store.set("handshake", token)
        for answer in [store.get(f"{token}/{rank}") for rank in range(1, rank_info.world_size)]:
            store.set(answer.decode(), token)
        return token
    deadline, answered = time.monotonic() + timeout.total_seconds(), None
    while not store.check([token]):
        if time.monotonic() > deadline:
            raise dist.DistStoreError("The handshake with rank 0 timed out.")
        if (call := store.get("handshake").decode()) != answered:
            store.set(f"{call}/{rank_info.rank}", token)
            answered = call
        time.sleep(0.05)
    return store.get(token).decode()


@contextmanager
def hosted_ranks(world_size: int) -> Iterator[list[RankInfo]]:
    """Ranks for this process's children, with a store for them on a free loopback port."""
    # The store is handed the bound socket: a port that was probed and released could be taken.
    listener = socket.create_server(("127.0.0.1", 0))
    host, port = listener.getsockname()
    if sys.platform == "win32":  # There, torch cannot adopt a socket, and binds its own.
        listener.close()
        store = dist.TCPStore(host, 0, is_master=True, wait_for_workers=False, use_libuv=False)
    else:
        store = dist.TCPStore(
            host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
        )
    with environment_with(MASTER_ADDR=host, MASTER_PORT=str(store.port)):
        yield [RankInfo(rank, world_size, rank, spawned=True) for rank in range(world_size)]


@contextmanager
def environment_with(**variables: str) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)
