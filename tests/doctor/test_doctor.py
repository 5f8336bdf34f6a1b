"""Each check passes on a healthy machine, and fails with the right line when a fault is planted."""

import json
import os
import shutil
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest
import torch

from gantrain.doctor import diagnose, hardware, installation, isolation, training
from gantrain.errors import GantrainError, UsageError
from gantrain.recipes.registry import RECIPES
from gantrain.runtime.distributed import ProcessGroup
from gantrain.training.state import State
from gantrain.training.trainer import Trainer

TINY = {"network_capacity": 2, "fmap_max": 8}
needs_fork = pytest.mark.skipif(isolation.START_METHOD != "fork", reason="plants a fault by fork")


@pytest.fixture
def tiny_models(monkeypatch, backbone):
    monkeypatch.setattr(training, "SETTINGS", training.SETTINGS | TINY)
    monkeypatch.setattr(training, "untrained_backbone", lambda *_: backbone)


@pytest.fixture
def on_path(monkeypatch, tmp_path):
    """Write a module that the doctor's processes find before any other of its name."""

    def write(name, source):
        (tmp_path / "planted").mkdir()
        (tmp_path / "planted" / name).write_text(source)
        monkeypatch.syspath_prepend(tmp_path / "planted")

    return write


SEGFAULT_IN_FAST = f"""
import ctypes, os, torch

def device_count(count=getattr(torch._C, "_cuda_getDeviceCount", int), pid=os.getpid()):
    assert os.getpid() != pid, "A process that forks must not initialise the CUDA driver."
    return count()

torch._C._cuda_getDeviceCount = device_count
from gantrain.doctor import training
from gantrain.recipes.fast import Fast

training.SETTINGS |= {TINY}
Fast.defaults["backbone"] = "none"
Fast.discriminator = lambda self: print("last words", flush=True) or ctypes.string_at(0)
"""


@needs_fork
def test_a_native_crash_fails_its_check_and_the_others_go_on(gantrain, on_path):
    on_path("sitecustomize.py", SEGFAULT_IN_FAST)
    only = ["--only", "device,downloads,step,graphs,collective"]
    outcome = gantrain("doctor", "--device", "cpu", *only, "--json", status=1)
    report = json.loads(outcome.out)
    checks = {check["name"]: check for check in report["checks"]}
    assert not report["passed"] and "step fast fp32" in outcome.err

    crashed = checks["step fast fp32"]
    assert crashed["status"] == "failed" and "Update torch" in crashed["cure"]
    assert "crashed with SIGSEGV. Its last output: last words" in crashed["detail"]
    for name in ["device", *(f"step {recipe} fp32" for recipe in RECIPES.keys() - {"fast"})]:
        assert checks[name]["status"] == "ok", checks[name]
    assert checks["collective"]["status"] == checks["graphs fast"]["status"] == "skipped"
    for network in ("backbone", "extractor"):  # Tests have no network.
        assert "gantrain fetch" in checks[f"downloads {network}"]["cure"]


def test_a_torch_that_cannot_be_imported_is_a_result(on_path):
    on_path("torch.py", "raise OSError('libcudnn.so.9: cannot open shared object file')")
    versions, imports = diagnose(only=["versions", "device"])
    assert (versions["status"], imports["status"]) == ("ok", "failed")
    assert "libcudnn.so.9" in imports["detail"] and "virtual environment" in imports["cure"]


def test_the_command_prints_a_line_for_each_check_and_leaves_nothing(gantrain):
    lines = gantrain("doctor", "--only", "versions,disk").out.splitlines()
    assert [line.split()[0] for line in lines] == ["ok"] * 4 + ["No"]
    assert not list(Path().iterdir())

    Path("taken").touch()
    outcome = gantrain("doctor", "--only", "disk", "--results-dir", "taken/x", status=1)
    assert "FAILED  disk --results-dir" in outcome.out and "choose another folder" in outcome.out
    assert "1 check failed" in outcome.err


def test_errors_of_the_function_name_keywords():
    with pytest.raises(UsageError, match="`device` must be auto"):
        diagnose(device="tpu")


@needs_fork
def test_a_check_that_hangs_is_ended():
    with pytest.raises(GantrainError, match="It hung"):
        isolation.call_in_child(partial(time.sleep, 3600), Path("log"), timeout_seconds=0.1)


def test_an_old_package_is_named(monkeypatch):
    monkeypatch.setattr(installation.metadata, "requires", lambda _: ["pillow>=999"])
    with pytest.raises(GantrainError, match='pip install "pillow>=999"'):
        installation.check_versions()


def test_a_nearly_full_disk_fails(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=5_000_000))
    with pytest.raises(GantrainError, match=r"only 5\.0 MB free"):
        installation.check_folder("checkpoints")


def test_a_corrupt_download_fails(monkeypatch, backbone):
    cached = shutil.copy(backbone, "cached.safetensors")
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: cached)
    assert "is downloaded" in installation.check_backbone()
    os.truncate(cached, 1000)
    with pytest.raises(GantrainError, match=r"corrupt\.\nDelete"):
        installation.check_backbone()


def test_a_gpu_without_kernels_fails(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 0))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "V100")
    with pytest.raises(GantrainError, match="no kernels for the V100"):
        hardware.check_device("auto")


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_a_kernel_with_a_wrong_backward_pass_fails(tiny_models, monkeypatch, tmp_path):
    conv2d = torch.nn.functional.conv2d

    def faulty(*arguments, **options):
        result = conv2d(*arguments, **options)
        if result.requires_grad and torch.backends.mkldnn.enabled:
            result.register_hook(lambda grad: None if grad is None else grad.flip(-1))
        return result

    assert "within" in training.check_step("fast", "cpu", "fp32", tmp_path)
    monkeypatch.setattr(torch.nn.functional, "conv2d", faulty)
    with pytest.raises(GantrainError, match=r"the gradient of the \w+ in step 1 is off by"):
        training.check_step("fast", "cpu", "fp32", tmp_path)


def test_random_numbers_do_not_depend_on_the_generator_or_the_layout():
    def sample(seed, layout):
        generator, like = torch.manual_seed(seed), torch.empty(2, 3, 4, 4, memory_format=layout)
        with training.SameRandomNumbers():
            integers = torch.randint(5, 99, [8], generator=generator)
            return [integers, torch.rand(8), torch.rand(8), torch.randn_like(like), like.normal_()]

    one, other = sample(0, torch.contiguous_format), sample(1, torch.channels_last)
    assert all(map(torch.equal, one, other)) and not torch.equal(one[1], one[2])


@pytest.mark.parametrize("name", RECIPES)
def test_every_recipe_resumes(tiny_models, tmp_path, name):
    assert "the same bits" in training.check_resume(name, "cpu", tmp_path)


def test_a_resume_that_forgets_the_optimizers_fails(tiny_models, monkeypatch, tmp_path):
    load = State.load
    networks = ("generator", "generator_ema", "discriminator")
    monkeypatch.setattr(State, "load", lambda self, arrays, *_: load(self, arrays, networks))
    with pytest.raises(GantrainError, match="A resumed run differs"):
        training.check_resume("fast", "cpu", tmp_path)


def test_the_graphs_check_reports_why_steps_run_eagerly(tiny_models, monkeypatch, tmp_path):
    with pytest.raises(GantrainError, match=r"without CUDA graphs: .*not a CUDA GPU"):
        training.check_graphs("fast", "cpu", tmp_path)
    monkeypatch.setattr(Trainer, "graph_status", "replaying")
    assert "replay as CUDA graphs" in training.check_graphs("fast", "cpu", tmp_path)


@needs_fork
def test_a_collective_with_a_wrong_sum_fails(monkeypatch):
    check = partial(hardware.check_collective, ["cpu", "cpu"])
    assert isolation.call_in_child(check, Path("log")) == "2 processes summed a tensor over gloo"
    monkeypatch.setattr(ProcessGroup, "all_reduce_sum", lambda self, tensor, what: tensor)
    with pytest.raises(GantrainError, match=r"^\S+: Rank \d received a wrong sum\.$"):
        isolation.call_in_child(check, Path("log"))
