"""Replaying the training step as CUDA graphs, so that the GPU does not wait for Python.

A step has a few actions that only the host can take: reseeding, and collectives. It marks them
with `on_host`, and is captured as a list of graphs with those actions in between.

Each kind of step runs eagerly first, and is captured the next time. The third time, it is both
replayed and run eagerly from the same state. Only if the two agree is it replayed from then on.
"""

import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from gantrain.runtime import console, determinism
from gantrain.runtime.distributed import ProcessGroup
from gantrain.training.batches import MicroBatch
from gantrain.training.regularizers import Metrics
from gantrain.training.state import State

Step = Callable[[list[MicroBatch]], Metrics]

WARMING_UP, REPLAYING = "still warming up", "replaying"
# Without determinism, a tensor's change may differ by this share, beyond what eager steps do.
_TOLERANCE = 0.25
_FEW_NUMBERS = 16


class CudaGraphs:
    """torch's graph API, as far as it is used. The tests put a CPU emulation in its place."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._stream = device, torch.cuda.Stream(device)
        self._pool = torch.cuda.graph_pool_handle()  # Tensors live on from one graph to the next.

    @contextmanager
    def side_stream(self) -> Iterator[None]:
        """For warming up and capturing, neither of which may use the default stream."""
        torch.cuda.synchronize(self._device)
        torch.cuda.empty_cache()
        with torch.cuda.stream(self._stream):
            yield
        torch.cuda.synchronize(self._device)

    def begin(self) -> Any:
        graph = torch.cuda.CUDAGraph()
        # Other threads, such as NCCL's, may use CUDA meanwhile.
        graph.capture_begin(self._pool, capture_error_mode="thread_local")
        return graph

    def recover(self) -> None:
        """After a failed capture, the random generator still believes that it is being captured."""
        generator = torch.cuda.default_generators[self._device.index or 0]
        generator.graphsafe_set_state(generator.clone_state())


@dataclass
class Recording:
    inputs: list[MicroBatch]  # at fixed addresses
    actions: list[Callable[[], object]] = field(default_factory=list)
    outputs: Metrics = field(default_factory=dict)
    is_verified: bool = False

    def replay(self, batches: list[MicroBatch]) -> Metrics:
        torch._foreach_copy_(_tensors(self.inputs), _tensors(batches))
        for action in self.actions:
            action()
        return self.outputs


class StepRunner:
    """Runs steps: through `backend`'s graphs where that works, and otherwise eagerly."""

    def __init__(self, group: ProcessGroup, backend: CudaGraphs | None, status: str) -> None:
        """Without a backend, `status` says why there is none."""
        self._group, self._backend, self.status = group, backend, status
        self._recordings: dict[Hashable, Recording | None] = {}  # None once warmed up
        self._capturing: Recording | None = None
        self._graph: Any = None

    @property
    def holds_memory(self) -> bool:
        return any(self._recordings.values())

    @property
    def is_capturing(self) -> bool:
        return self._capturing is not None

    def on_host(self, action: Callable[[], object]) -> None:
        """Run `action` between graphs. Replays call it again, so it binds no per-step values."""
        if self._capturing:
            self._end_graph()
            self._capturing.actions.append(action)
            self._begin_graph()
        else:
            action()

    def run(self, step: Step, kind: Hashable, batches: list[MicroBatch], state: State) -> Metrics:
        """Steps of one `kind` must launch the same kernels. Each starts with a snapshot."""
        if self._backend is None:
            return step(batches)
        if kind not in self._recordings:
            self._recordings[kind] = None
            with self._backend.side_stream():
                return step(batches)
        if (recording := self._recordings[kind]) is None:
            state.take_snapshot()  # A capture runs nothing, unless it fails.
            self._disable_if_any_rank_failed(self._capture(step, kind, batches))
            state.restore_snapshot()
            return step(batches)
        if recording.is_verified:
            return recording.replay(batches)
        return self._verify(step, recording, batches, state)

    def disable_graphs(self, reason: str) -> None:
        if self._backend:
            self._backend, self._graph, self.status = None, None, reason  # This frees the pool.
            self._recordings.clear()
            console.warn(f"Training goes on without CUDA graphs: {reason}.")

    def _capture(self, step: Step, kind: Hashable, batches: list[MicroBatch]) -> str | None:
        """Returns what went wrong, if anything did."""
        assert self._backend
        inputs = [MicroBatch(*(x.clone() if torch.is_tensor(x) else x for x in b)) for b in batches]  # type: ignore[arg-type]
        recording = self._capturing = Recording(inputs)
        # torch warns of an empty graph, as there is before the first reseeding.
        with self._backend.side_stream(), warnings.catch_warnings(action="ignore"):
            try:
                self._begin_graph()
                recording.outputs = step(inputs)
                self._end_graph()
            except Exception as error:  # Whatever it is, the eager step is still there.
                for clean_up in (self._end_graph, self._backend.recover):
                    with suppress(Exception):
                        clean_up()
                return f"the capture failed ({error!r:.150})"
            finally:
                self._capturing = None
        self._recordings[kind] = recording
        return None

    def _verify(
        self, step: Step, recording: Recording, batches: list[MicroBatch], state: State
    ) -> Metrics:
        recording.replay(batches)
        replayed = state.changes_since_snapshot()
        state.restore_snapshot()
        step(batches)
        eager = state.changes_since_snapshot()
        state.restore_snapshot()
        metrics = step(batches)
        again = state.changes_since_snapshot()
        # A step that met a NaN or ran out of memory proves nothing, so the next one is checked.
        has_failed = metrics.keys() != recording.outputs.keys() or not all(
            change.isfinite().all() for change in eager.values()
        )
        if self._group.all_reduce_max([int(has_failed)], "the check of CUDA graphs")[0]:
            return metrics
        differing = _differing(replayed, eager, again)
        recording.is_verified, self.status = True, REPLAYING
        self._disable_if_any_rank_failed(
            f"a replayed step differs in {differing[0]}" if differing else None
        )
        return metrics

    def _disable_if_any_rank_failed(self, problem: str | None) -> None:
        """All ranks must take the same path, or their collectives would not match."""
        [anywhere] = self._group.all_reduce_max([int(bool(problem))], "the check of CUDA graphs")
        if anywhere:
            self.disable_graphs(problem or "they failed on another rank")

    def _begin_graph(self) -> None:
        assert self._backend
        self._graph = self._backend.begin()

    def _end_graph(self) -> None:
        assert self._capturing
        self._graph.capture_end()
        self._capturing.actions.append(self._graph.replay)


def _differing(*changes: dict[str, Tensor]) -> list[str]:
    """The tensors that a replay changes otherwise than two eager steps do."""
    replayed, eager, again = map(_with_small_ones_joined, changes)
    share, times = (0, 0) if determinism.current() == determinism.STRICT else (_TOLERANCE, 2)
    return [
        name
        for name, change in eager.items()
        if not (replayed[name] - change).norm()
        <= share * change.norm() + times * (again[name] - change).norm()
    ]


def _with_small_ones_joined(changes: dict[str, Tensor]) -> dict[str, Tensor]:
    """Rounding alone may flip the sign of one number's update, but not of many."""
    groups = defaultdict(list)
    for name, change in changes.items():
        small = f"the {name.partition('.')[0]}'s small tensors"
        groups[name if len(change) > _FEW_NUMBERS else small].append(change)
    return {name: torch.cat(group) for name, group in groups.items()}


def _tensors(batches: list[MicroBatch]) -> list[Tensor]:
    return [x for batch in batches for x in batch if isinstance(x, Tensor)]
