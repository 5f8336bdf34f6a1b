import shlex
import shutil
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import pytest

from gantrain.studio import explorer as explorer_module
from gantrain.studio import runs as runs_module
from gantrain.studio.explorer import Explorer
from gantrain.studio.runs import Runs
from gantrain.studio.server import create_server, listen
from tests.models import pixels
from tests.support import PATIENCE_SECONDS


@contextmanager
def serving(recipe=None, models_dir="checkpoints", results_dir="samples"):
    server = create_server(Explorer(Runs(models_dir, results_dir), recipe, "cpu", "none"))
    with listen(0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            # Without `verify`, the client would spend longer on certificates than a test takes.
            options = {"timeout": PATIENCE_SECONDS, "trust_env": False, "verify": False}
            with httpx.Client(base_url=url, **options) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def start_studio(monkeypatch):
    """Starts a studio in the test's folder, and returns an HTTP client for it."""
    monkeypatch.setattr(explorer_module, "_PROJECTION_STEPS", 12)
    monkeypatch.setattr(runs_module, "_MAX_CPU_SHARE", 1e9)
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(serving(**options))


@pytest.fixture
def studio(start_studio):
    return start_studio()


@pytest.fixture
def add_run(model):
    """Copies a tiny run into the test's folder. Its last checkpoint is number 1."""

    def add(name, recipe="fast", *switches):
        source = model(recipe, *switches).parent
        for kind in ("checkpoints", "samples"):
            shutil.copytree(source.parents[1] / kind / source.name, Path(kind, name))
        return {"run": name, "checkpoint": 1}

    return add


@pytest.fixture
def pictures_of(gantrain):
    """Runs a command that the studio shows, and returns the pictures that it writes."""

    def run(command):
        before = set(Path().rglob("*.png"))
        program, *words = shlex.split(command)
        assert program == "gantrain"
        gantrain(*words)
        return {path.stem: pixels(path) for path in set(Path().rglob("*.png")) - before}

    return run
