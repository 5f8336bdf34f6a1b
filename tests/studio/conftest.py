import shlex
import shutil
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import pytest

from gantrain.studio import photos
from gantrain.studio import runs as runs_module
from gantrain.studio.explorer import Explorer
from gantrain.studio.guards import Access
from gantrain.studio.jobs import Job
from gantrain.studio.runs import Runs
from gantrain.studio.server import create_server, listen
from tests.browser import chromium, page  # noqa: F401
from tests.models import pixels
from tests.support import PATIENCE_SECONDS


@contextmanager
def serving(recipe=None, models_dir="checkpoints", results_dir="samples", access=None):
    """Yields an HTTP client that has the token."""
    access = access or Access()
    server = create_server(Explorer(Runs(models_dir, results_dir), recipe, "cpu", "none"), access)
    with listen(0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            # Without `verify`, the client would spend longer on certificates than a test takes.
            options = {"timeout": PATIENCE_SECONDS, "trust_env": False, "verify": False}
            with httpx.Client(base_url=url, params={"token": access.token}, **options) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(photos, "_STEPS", 12)
    monkeypatch.setattr(runs_module, "_MAX_CPU_SHARE", 1e9)


@pytest.fixture
def start_studio():
    """Starts a studio of the test's own."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(serving(**options))


@pytest.fixture(scope="package")
def _shared_studio():
    with serving() as client:
        yield client


@pytest.fixture
def studio(_shared_studio):
    """Its folders are relative, so it serves those of the current test."""
    _shared_studio.get("/api/runs")  # It forgets the runs that are gone.
    yield _shared_studio
    for job in _shared_studio.get("/api/jobs").json()["jobs"]:
        _shared_studio.delete(f"/api/jobs/{job['id']}")


@pytest.fixture
def hold_jobs(monkeypatch):
    """Jobs pause at their fifth step, until this event is set."""
    released, report = threading.Event(), Job.report

    def report_and_wait(job, **progress):
        report(job, **progress)
        if progress.get("done") == 5:
            released.wait(PATIENCE_SECONDS)

    monkeypatch.setattr(Job, "report", report_and_wait)
    yield released
    released.set()


@pytest.fixture(scope="package")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(page, studio):  # noqa: F811
    def visit(address=""):
        search = f"?{studio.params}" if page.url == "about:blank" else ""
        page.goto(f"{studio.base_url}/{search}#/{address}")

    return visit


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
