import os
import shutil
import signal

# Libraries read these when they are first imported, which is before any fixture.
os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HOME": os.path.join(os.devnull, "hub")}  # noqa: PTH118
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import pytest
import safetensors.torch
import torch
from hypothesis import HealthCheck, settings

from gantrain import cli
from gantrain.evaluation.extractors import Extractor
from tests.models import model  # noqa: F401
from tests.scoring_support import tiny_dinov2
from tests.support import Outcome, Processes, draw_pictures

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=30,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
torch.set_num_threads(1)
# A shell's background job ignores Ctrl-C, and the processes that tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

LAUNCHER_PREFIXES = ("SLURM_", "JSM_", "TORCHELASTIC_", "MASTER_", "GANTRAIN_")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def _own_world(tmp_path, monkeypatch):
    """Each test has its own working folder and cache, no network, and no launcher around it."""
    torch.set_deterministic_debug_mode(0)  # A benchmark's trainer sets it for its whole process.
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    for name in list(os.environ):
        if name.startswith(LAUNCHER_PREFIXES) or name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"):
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def _blank_charts(request, monkeypatch):
    """Drawing the report's charts is a third of a tiny run, so only their own tests do it."""
    if request.path.parent.name not in ("reporting", "studio"):
        monkeypatch.setattr("gantrain.reporting.report.chart", lambda *_, **__: b"<svg/>")


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    return draw_pictures(tmp_path_factory.mktemp("pictures"), range(10))


@pytest.fixture
def own_pictures(pictures, tmp_path):
    """A copy that the test may change."""
    return shutil.copytree(pictures, tmp_path / "own")


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    """A weights file for a very small, untrained timm network."""
    import timm

    torch.manual_seed(0)
    network = timm.create_model("test_resnet", zero_init_last=False)
    path = tmp_path_factory.mktemp("backbone") / "test_resnet.safetensors"
    safetensors.torch.save_file(network.state_dict(), path)
    return path


@pytest.fixture(scope="session")
def extractor(tmp_path_factory):
    """A weights file for a very small, untrained DINOv2."""
    return tiny_dinov2(tmp_path_factory.mktemp("extractor"))


@pytest.fixture
def looked_at(monkeypatch):
    """Grows by one for each picture whose features are computed."""
    seen, honest = [], Extractor.features

    def features(self, pictures):
        return honest(self, (seen.append(None) or picture for picture in pictures))

    monkeypatch.setattr(Extractor, "features", features)
    return seen


@pytest.fixture
def gantrain(capsys):
    """Run a command line in this process, and require its exit status."""

    def run(*words, status=0):
        capsys.readouterr()
        returned = cli.run([str(word) for word in words])
        outcome = Outcome(returned, *capsys.readouterr())
        assert outcome.status == status, outcome.text
        return outcome

    return run


@pytest.fixture
def tiny(pictures):
    """The flags of the smallest run. Later flags override them."""
    return [
        *("--data", pictures, "--image-size", 32, "--network-capacity", 4, "--fmap-max", 32),
        *("--precision", "fp32", "--device", "cpu", "--batch-size", 4, "--num-workers", 0),
        *("--backbone", "none"),
    ]


@pytest.fixture(params=["fast", "stylegan2"])
def recipe(request, tiny, backbone):
    """The same for each recipe, with all of its parts at work."""
    if request.param == "fast":
        return [*tiny, "--backbone", backbone, "--aug-prob", 0.5]
    return [*tiny, "--recipe", "stylegan2", "--aug-prob", 0.5]


@pytest.fixture
def train(gantrain, tiny):
    def run(steps, *words, status=0):
        return gantrain(*tiny, "--num-train-steps", steps, *words, status=status)

    return run


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path) as started:
        yield started


@pytest.fixture
def no_int8(monkeypatch):
    """For comparing a CPU's step with one that does not round the backbone's features."""
    monkeypatch.setattr("gantrain.networks.backbone.fused.has_int8_kernels", lambda: False)
