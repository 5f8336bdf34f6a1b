import gc
import importlib.util
import os
import re
import shutil
import signal
import sys
import threading
from pathlib import Path

import httpx
import pytest

from gantrain.errors import UsageError
from gantrain.inference.model import Model
from gantrain.studio import runs as runs_module
from gantrain.studio import server
from gantrain.studio.app import create_app
from gantrain.studio.explorer import Explorer
from gantrain.studio.guards import Access
from gantrain.studio.jobs import Jobs
from gantrain.studio.runs import Runs
from tests.studio.support import call, get, picture, rewrite_header
from tests.support import checkpoints_of, draw_picture, files_under, needs_posix, saved


def test_only_the_studios_own_page_is_answered(studio, add_run):
    spec, own = add_run("a") | {"seed": 1}, str(studio.base_url)
    refused = [
        {"Host": "studio.example"},
        {"Host": "localhost.example:80"},
        {"Host": "127.0.0.1:80@example"},
        {"Origin": "https://site.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ]
    for headers in refused:
        call(studio, "GET", "runs", status=403, headers=headers)
        call(studio, "POST", "stars", spec, status=403, headers=headers)
    assert not Path("samples/a/studio").exists()

    tunnel = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    for headers in (tunnel, {"Origin": own, "Sec-Fetch-Site": "same-origin"}):
        call(studio, "POST", "stars", spec, headers=headers)
    linked = studio.get("/", headers={"Sec-Fetch-Site": "cross-site"})
    assert linked.status_code == 200 and "'self'" in linked.headers["Content-Security-Policy"]


def test_every_route_needs_the_token(studio, add_run):
    spec = add_run("private") | {"seed": 1, "step": 3}
    paths = create_app(Explorer(Runs("", ""), None, "cpu", None), Access()).openapi()["paths"]
    routes = [(method, path) for path in paths for method in paths[path] if path != "/enter"]
    assert len(routes) > 15
    token = studio.params["token"]
    with httpx.Client(base_url=studio.base_url, trust_env=False, verify=False) as stranger:
        for method, path in routes:
            for wrong in ({}, {"token": token[:-1]}, {"token": "é"}):
                response = stranger.request(method, path, params=spec | wrong)
                assert response.status_code == 403 and "token" in response.json()["message"], path
        assert token not in stranger.get("/").text
    assert not Path("samples/private/studio").exists() and Access().token != token


@needs_posix
def test_nothing_outside_the_runs_folders_is_read_or_written(studio, add_run):
    spec = add_run("a") | {"seed": 1}
    outside = Path("outside").absolute()
    shutil.copytree("checkpoints/a", outside)
    draw_picture(1).save(outside / "secret-00000000.png")
    before = files_under(outside)
    for name in ("../outside", str(outside), "a/../a", ".", ""):
        get(studio, "picture", spec | {"run": name}, 404)
    get(studio, "picture", {"run": "a", "checkpoint": 1, "latent": "../x-00000000"}, 422)
    for path in ("/%2e%2e/app.py", "/..%2fapp.py", "/api/saved/..%2f..%2freals?run=a", "/docs"):
        assert studio.get(path).status_code == 404

    for name in ("step_2.png", "reals.png"):
        Path("samples/a", name).unlink(missing_ok=True)
        Path("samples/a", name).symlink_to(outside / "secret-00000000.png")
    Path("samples/a/studio").symlink_to(outside)
    for path in ("grid", "reals", "saved/secret-00000000"):
        assert "link" in get(studio, path, {"run": "a", "step": 2}, 404)["message"]
    call(studio, "POST", "stars", spec, status=404)
    assert files_under(outside) == before


def test_the_browsers_ticket_works_once(start_studio):
    access = Access()
    studio, ticket = start_studio(access=access), access.ticket
    wrong, first, again = (studio.get("/enter", params={"ticket": t}) for t in ("", ticket, ticket))
    assert first.headers["Location"] == f"/?token={access.token}"
    assert wrong.status_code == again.status_code == 403


def test_wrong_values_give_a_message(studio, add_run):
    spec = add_run("a") | {"seed": 1}
    wrong = {
        "seed": [-1, 2**32, "x"],
        "truncation": ["nan", "inf", 1e9],
        "edit": ["0:1e99", "0:+1," * 400 + "0:+1", "999:+1"],
        "spread": [2],
        "class": [0],
        "mix": [-1],
        "mix_from": [1],
        "checkpoint": [7, "best"],
        "latent": ["photo-00000000"],
    }
    for change in ({name: value} for name in wrong for value in wrong[name]):
        response = studio.get("/api/picture", params=spec | change)
        assert response.status_code in (400, 422) and response.json()["message"], change


def test_bad_uploads_give_a_message(studio, add_run, monkeypatch):
    model = add_run("a")
    whole = call(studio, "GET", "picture", model | {"seed": 1}).content
    for content in (b"", b"<svg onload=alert(1)>", whole[: len(whole) // 2]):
        refused = call(
            studio, "POST", "projections", model | {"name": "a.png"}, 400, content=content
        )
        assert "Cannot use a.png: " in refused.json()["message"]
    monkeypatch.setattr("gantrain.studio.app._MAX_UPLOAD_BYTES", len(whole) - 1)
    response = call(studio, "POST", "projections", model, status=400, content=whole)
    assert "smaller" in response.json()["message"] and not Path("samples/a/studio").exists()


def test_waiting_jobs_are_bounded():
    jobs, release = Jobs(), threading.Event()
    try:
        with pytest.raises(UsageError, match="busy"):
            for request in range(10):
                jobs.start("Waiting", request, lambda job: release.wait())
    finally:
        release.set()
        jobs.close()


def test_damaged_and_vanished_runs_leave_the_others_alone(studio, add_run):
    good, cut, garbled, odd, gone = map(add_run, ["good", "cut", "garbled", "odd", "gone"])
    picture(studio, gone | {"seed": 0})
    shutil.rmtree("checkpoints/gone")
    path = checkpoints_of("cut").path(1)
    path.write_bytes(path.read_bytes()[:-100])
    for path in Path("checkpoints/garbled").glob("model_*"):
        path.write_bytes(b"no checkpoint")
    rewrite_header("odd", settings=None)

    assert "moved or deleted" in get(studio, "picture", gone | {"seed": 0}, 404)["message"]
    assert "Choose another of: 0" in get(studio, "model", cut, 400)["message"]
    assert "damaged" in get(studio, "run", garbled, 400)["message"]
    assert "terminal" in get(studio, "model", odd, 500)["message"]
    states = {run["name"]: run["state"] for run in get(studio, "runs")["runs"]}
    assert states == {
        "good": "finished",
        "cut": "finished",
        "garbled": "unreadable",
        "odd": "unreadable",
    }
    assert picture(studio, good | {"seed": 0}).shape == (32, 32, 3)


@pytest.mark.skipif(sys.platform != "linux", reason="needs file names that are not UTF-8")
def test_a_run_whose_name_is_not_text_opens(studio, add_run):
    add_run(os.fsdecode(b"caf\xe9"))
    (run,) = get(studio, "runs")["runs"]
    assert get(studio, "run", {"run": run["name"]})["commands"]
    call(studio, "POST", "stars", {"run": run["name"], "checkpoint": 1, "seed": 0})
    assert len(get(studio, "stars")["groups"]) == 1


def test_the_studio_changes_no_file_of_a_run_and_keeps_few_models(start_studio, add_run):
    studio = start_studio()
    models = [run | {"checkpoint": number} for run in map(add_run, "ab") for number in (0, 1)]
    before = files_under("checkpoints", "samples")

    def model_count():
        gc.collect()
        return sum(type(thing) is Model for thing in gc.get_objects())

    others = model_count()
    for model in models:
        get(studio, "run", model)
        call(studio, "POST", "stars", model | {"seed": 1})
    after = files_under("checkpoints", "samples")
    assert {
        path: content for path, content in after.items() if "studio" not in path.parts
    } == before
    assert model_count() - others == 2


def test_an_unchanged_run_is_not_read_again(start_studio, add_run, monkeypatch):
    studio = start_studio()
    add_run("a")
    reads, read_run = [], runs_module._read_run
    monkeypatch.setattr(runs_module, "_read_run", lambda *at: reads.append(at) or read_run(*at))

    def log_and_look(step):
        with Path("samples/a/log.jsonl").open("a") as log:
            log.write(f'{{"step": {step}, "aug_prob": 0}}\n')
        os.utime("samples/a/log.jsonl", (step, step))
        return get(studio, "run", {"run": "a"})["curves"]["aug_prob"][-1][0]

    assert all(get(studio, "runs")["runs"][0]["checkpoint"] == 1 for _ in range(3))
    assert len(reads) == 1
    monkeypatch.setattr(runs_module, "_MAX_CPU_SHARE", 1e-9)  # as if the log were very long
    assert [log_and_look(10), log_and_look(20)] == [10, 10]


def test_a_users_recipe_opens_only_when_it_is_named(
    start_studio, add_run, pictures_of, monkeypatch
):
    mine, builtin = add_run("mine"), add_run("builtin")
    rewrite_header("mine", settings=saved("mine").header.settings | {"recipe": "studio_test"})
    Path("studio_recipe.py").write_text(
        "from gantrain.recipes.fast import Fast\nclass Mine(Fast):\n    name = 'studio_test'\n"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    assert "module:Class" in get(start_studio(), "model", mine, 400)["message"]
    assert "studio_recipe" not in sys.modules

    studio = start_studio(recipe="studio_recipe:Mine")
    for model in (mine, builtin):
        command = get(studio, "command", model | {"seed": 1})["command"]
        assert ("--recipe" in command) == (model is mine)
        assert (pictures_of(command)["seed_1"] == picture(studio, model | {"seed": 1})).all()


def test_the_command_passes_its_flags_on(gantrain, add_run, monkeypatch):
    served, opened = [], []
    monkeypatch.setenv("DISPLAY", ":0")
    monkeypatch.setattr(server.webbrowser, "open", opened.append)
    monkeypatch.setattr(server, "create_app", lambda explorer, access: served.append(explorer))
    monkeypatch.setattr("uvicorn.Server.run", lambda self, sockets: None)
    add_run("a")
    Path("checkpoints").rename("models")
    flags = "--models-dir", "models", "--results-dir", "out", "--backbone", "none"
    said = gantrain("studio", "--port", 0, "--device", "cuda", *flags).out
    assert len(opened) == 1 and opened[0].startswith("http://127.0.0.1:")
    assert re.search(r"token=(\w+)", said)[1] not in opened[0]  # `ps` shows that address.
    assert served[0].runs.folder("a").samples == Path("out/a")
    assert (served[0]._device, served[0].backbone) == ("cuda", "none")

    gantrain("studio", "--port", 0, "--no-open")
    assert len(opened) == 1
    with server.listen(0) as taken:
        assert (
            "another --port" in gantrain("studio", "--port", taken.getsockname()[1], status=2).err
        )
        monkeypatch.setattr(server, "_DEFAULT_PORTS", [taken.getsockname()[1], 0])
        gantrain("studio")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert ".[studio]" in gantrain("studio", status=2).err


@needs_posix
def test_the_command_serves_on_loopback_until_ctrl_c(processes):
    process = processes.gantrain("studio", "--port", 0, "--no-open")
    url = process.wait_for(r"http://\S+")[0]
    for address, text in ((url, "gantrain studio"), (url.replace("?", "api/runs?"), '"runs": []')):
        assert text in httpx.get(address, timeout=180, trust_env=False).text
    connections = [c for member in process.family() for c in member.net_connections()]
    assert [c.laddr.ip for c in connections if c.status == "LISTEN"] == ["127.0.0.1"]
    process.popen.send_signal(signal.SIGINT)
    assert not re.search("Traceback|warning", process.finish(130))
