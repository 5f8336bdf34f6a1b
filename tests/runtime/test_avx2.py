"""Run by `make test-avx2`, which holds oneDNN and ATen to the kernels of an AVX2 CPU."""

import os

import pytest
import torch

from tests.foreign import PEER_FILE
from tests.support import saved

pytestmark = pytest.mark.skipif(
    os.environ.get("ONEDNN_MAX_CPU_ISA") != "AVX2", reason="run by make test-avx2"
)


def test_the_avx2_kernels_are_in_use(capfd):
    with torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON):
        torch.nn.Conv2d(8, 8, 3)(torch.randn(4, 8, 16, 16))
    assert "convolution,jit:avx2" in capfd.readouterr().out
    assert torch.backends.cpu.get_cpu_capability() == "AVX2"


def test_a_stylegan2_pytorch_import_trains(gantrain, pictures):
    """Its strided 1x1 shortcuts corrupt the heap if they reach oneDNN's AVX2 backward pass."""
    gantrain("import", PEER_FILE)
    quickly = ["--device", "cpu", "--batch-size", 4, "--num-workers", 0, "--extractor", "none"]
    gantrain("--data", pictures, *quickly, "--num-train-steps", 2)
    assert saved().header.step == 2
