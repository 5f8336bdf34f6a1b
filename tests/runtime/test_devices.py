from unittest import mock

import pytest
import torch

from gantrain.errors import OutOfMemory, UsageError
from gantrain.runtime import devices, memory
from gantrain.runtime.compiling import compiled
from gantrain.runtime.precision import tf32

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]


@pytest.fixture
def gpus(monkeypatch):
    def pretend(built_for, *capabilities):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: built_for)
        monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: "V100")
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)

    return pretend


@pytest.mark.parametrize(
    ("built_for", "capability", "runs"),
    [
        (CUDA_13, (7, 0), False),
        (CUDA_13, (6, 1), False),
        (CUDA_13, (8, 9), True),
        (CUDA_13, (13, 0), True),
        (["sm_80", "sm_90a"], (9, 0), True),
        (["sm_80", "sm_90a"], (12, 0), False),
        (["gfx90a"], (9, 0), True),
    ],
)
def test_which_gpus_a_build_has_kernels_for(gpus, built_for, capability, runs):
    gpus(built_for, capability)
    assert (devices.missing_kernels(0) is None) == runs


def test_a_gpu_without_kernels_is_skipped_unless_it_is_asked_for(gpus, capsys):
    gpus(CUDA_13, (7, 0), (8, 0))
    assert devices.usable_devices("auto") == [torch.device("cuda:1")]
    assert "no kernels for the V100" in capsys.readouterr().err
    with pytest.raises(UsageError, match="an older CUDA"):
        devices.usable_devices("cuda:0")
    gpus(CUDA_13, (7, 0))
    assert devices.usable_devices("auto") == [devices.CPU]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", True),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", True),
        ("FIND was unable to find an engine to execute this computation", True),
        ("MPS backend out of memory (MPS allocated: 9 GB)", True),
        ("CUDA error: an illegal memory access was encountered", False),
    ],
)
def test_the_spellings_of_out_of_memory(message, expected):
    assert memory.is_out_of_memory(RuntimeError(message)) == expected


def test_compiling_without_triton_names_the_cure(monkeypatch):
    from torch._inductor.exc import TritonMissing

    failures = mock.Mock(side_effect=[TritonMissing(None), ZeroDivisionError()])
    monkeypatch.setattr(torch, "compile", lambda function, **options: failures)
    function = compiled(abs)
    with pytest.raises(UsageError, match=r"(?s)working triton.*drop `compile`"):
        function(1)
    with pytest.raises(ZeroDivisionError):
        function(1)


def test_malloc_settings_of_the_user_are_left_alone(monkeypatch):
    libc = mock.Mock()
    monkeypatch.setattr("platform.libc_ver", lambda: ("glibc", "2"))
    monkeypatch.setattr("ctypes.CDLL", lambda name: libc)
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "131072")
    memory.keep_freed_memory()
    assert not libc.mallopt.called
    monkeypatch.delenv("MALLOC_TRIM_THRESHOLD_")
    memory.keep_freed_memory()
    assert libc.mallopt.called


@pytest.mark.parametrize("chosen", ["highest", "high", "medium"])
def test_tf32_gives_back_what_the_caller_chose(chosen):
    torch.set_float32_matmul_precision(chosen)
    try:
        with tf32():
            assert torch.backends.cuda.matmul.allow_tf32
        assert torch.get_float32_matmul_precision() == chosen
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.gpu
def test_a_real_gpu_is_chosen_and_its_out_of_memory_error_is_recognised():
    device = devices.usable_devices("auto")[0]
    assert device.type == "cuda"
    with pytest.raises(OutOfMemory), memory.out_of_memory_explained(device):
        torch.empty(2**42, device=device)
