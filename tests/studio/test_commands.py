"""Whatever the studio shows or hands out, its command gives too."""

import io
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.models import gap, pixels
from tests.studio.support import call, decoded, finished_job, get, picture, png_of, rewrite_header
from tests.support import checkpoints_of, draw_picture

CHANGES = {
    "class": {"class": 2},
    "truncation": {"truncation": -0.4},
    "variation": {"variation": 0},
    "spread": {"spread": 0.9},
    "edit": {"edit": "0:+2.5,3:-1"},
    "mix": {"mix": 0},
    "mix_from": {"mix_from": 1},
}


def download(studio, kind, chosen, status=200):
    return call(studio, "POST", f"download/{kind}", status=status, json=chosen)


@pytest.mark.parametrize("kind", ["fast", "stylegan2"])
def test_each_control_changes_the_picture_and_the_command_repeats_it(
    studio, add_run, pictures_of, kind
):
    spec = add_run("-it's $HOME & more", kind, "conditional") | {"seed": 4}
    before = picture(studio, spec)
    for name, change in CHANGES.items():
        if name.startswith("mix") and get(studio, "model", spec)["num_ws"] == 1:
            continue
        spec |= change
        shown = picture(studio, spec)
        (generated,) = pictures_of(get(studio, "command", spec)["command"]).values()
        assert gap(shown, generated) == 0 and gap(shown, before) > 0, name
        before = shown


def test_a_saved_latent_is_the_picture_and_can_be_varied(studio, add_run, pictures_of):
    model = add_run("a", "fast", "conditional")
    spec = model | {"seed": 4, "variation": 2, "edit": "1:+2"}
    saved = model | {"latent": call(studio, "POST", "latents", spec).json()["id"]}
    assert gap(picture(studio, saved), picture(studio, spec)) <= 1
    for again in (saved, saved | {"variation": 3, "spread": 0.5, "edit": "0:-1"}):
        (generated,) = pictures_of(get(studio, "command", again)["command"]).values()
        assert gap(picture(studio, again), generated) == 0


def test_a_grids_command_names_other_folders(start_studio, add_run, pictures_of):
    spec = add_run("a", "fast", "conditional") | {"class": 1, "truncation": 0.5}
    Path("checkpoints").rename("my models")
    Path("samples").rename("my pictures")
    studio = start_studio(models_dir="my models", results_dir="my pictures")
    generated = pictures_of(get(studio, "command", spec | {"seed": 7, "count": 3})["command"])
    assert sorted(generated) == ["seed_7", "seed_8", "seed_9"] and not Path("samples").exists()

    def tile(**changes):
        return decoded(call(studio, "GET", "tile", spec | changes).content)

    assert (
        gap([tile(seed=seed) for seed in (7, 8, 9)], [generated[n] for n in sorted(generated)]) <= 1
    )
    for changes in ({"truncation": 1.5}, {"checkpoint": 0}, {"class": 0}, {"seed": 2**32 - 1}):
        changes = {"seed": 9} | changes
        assert gap(tile(**changes), picture(studio, spec | changes)) <= 1
        assert gap(tile(**changes), tile(seed=9)) > 0


def test_a_projection_moves_towards_the_photo(studio, add_run, pictures_of):
    model = add_run("a")
    photo = call(studio, "GET", "picture", model | {"seed": 77}).content
    job = finished_job(studio, call(studio, "POST", "projections", model, content=photo))
    assert job["state"] == "done" and job["total"] == 12

    spec = job["spec"]
    kept = call(studio, "GET", f"saved/{spec['latent']}", model).content
    assert gap(decoded(kept), decoded(photo)) == 0
    errors = [
        np.square(picture(studio, each) - decoded(photo)).mean()
        for each in (spec, *(model | {"seed": seed} for seed in range(5)))
    ]
    assert errors[0] == min(errors)
    (generated,) = pictures_of(get(studio, "command", spec)["command"]).values()
    assert gap(generated, picture(studio, spec)) == 0


def test_a_job_can_be_cancelled(studio, add_run, hold_jobs):
    model = add_run("a")
    cancelled, next_one = (
        call(studio, "POST", "projections", model, content=png_of(draw_picture(n))) for n in (1, 2)
    )
    call(studio, "DELETE", f"jobs/{cancelled.json()['id']}")
    hold_jobs.set()
    job = finished_job(studio, next_one)
    assert get(studio, "jobs")["jobs"] == [job]
    assert [latent["id"] for latent in get(studio, "stars")["latents"]] == [job["spec"]["latent"]]


@pytest.mark.parametrize("last", [{}, {"edit": "0:+2"}], ids=["seeds", "latents"])
def test_downloads_match_their_commands(studio, add_run, pictures_of, last):
    model = add_run("a", "fast", "conditional") | {"class": 1, "truncation": 0.6}
    specs = [model | {"seed": 9}, model | {"seed": 2} | last]
    for spec in specs:
        call(studio, "POST", "stars", spec)
    (group,) = get(studio, "stars")["groups"]
    chosen = {"run": "a", "stars": [star["id"] for star in group["stars"]]}
    commands = download(studio, "commands", chosen).json()
    assert ("--latents" in commands["pictures"]) == bool(last)
    shown = [picture(studio, spec) for spec in specs]

    with zipfile.ZipFile(io.BytesIO(download(studio, "pictures", chosen).content)) as archive:
        assert gap([decoded(archive.read(name)) for name in archive.namelist()], shown) == 0
    generated = pictures_of(commands["pictures"])
    assert gap([generated[name] for name in sorted(generated, reverse=True)], shown) <= 1

    with zipfile.ZipFile(io.BytesIO(download(studio, "sheet", chosen).content)) as archive:
        sheet, atlas = decoded(archive.read("sprites.png")), archive.read("sprites.json")
    assert gap(sheet, np.hstack(shown)) <= 1
    assert gap(sheet, pictures_of(commands["sheet"])["sprites"]) == 0
    assert json.loads(atlas) == json.loads(Path("sprites.json").read_bytes())

    started = download(studio, "video", chosen)
    assert finished_job(studio, started)["state"] == "done"
    video = call(studio, "GET", f"jobs/{started.json()['id']}/file").content
    pictures_of(commands["video"])
    assert video == Path("loop.webp").read_bytes() and Image.open("loop.webp").n_frames > 10


def test_stars_outlast_a_restart_a_rename_and_their_checkpoint(start_studio, add_run):
    spec = add_run("a") | {"seed": 3}
    first = start_studio()
    shown, star = picture(first, spec), call(first, "POST", "stars", spec).json()["id"]
    for kind in ("checkpoints", "samples"):
        Path(kind, "a").rename(Path(kind, "b"))
    checkpoints_of("b").path(1).unlink()
    Path("samples/b/studio/cut-00000000.json").write_text('{"id": ')

    studio = start_studio()
    (group,) = get(studio, "stars")["groups"]
    assert group["stars"] == [{"id": star, "spec": spec | {"run": "b", "truncation": 1}}]
    chosen = {"run": "b", "stars": [star]}
    assert not group["has_checkpoint"] and download(studio, "commands", chosen).json() == {}
    with zipfile.ZipFile(io.BytesIO(download(studio, "pictures", chosen).content)) as archive:
        assert gap(decoded(archive.read(f"{star}.png")), shown) == 0

    # Another model under the old number must not be passed off as the starred one.
    shutil.copy(checkpoints_of("b").path(0), checkpoints_of("b").path(1))
    rewrite_header("b", step=group["step"])
    assert "has been replaced" in download(studio, "sheet", chosen, 400).text
    assert not get(studio, "stars")["groups"][0]["has_checkpoint"]
    assert get(studio, "model/stars", {"run": "b", "checkpoint": 1}) == []

    call(studio, "PUT", f"stars/{star}", {"run": "b", "starred": False})
    assert get(studio, "stars")["groups"] == []
    assert gap(pixels(f"samples/b/studio/{star}.png"), shown) == 0


def test_stars_go_with_the_old_run_when_its_name_is_reused(studio, train):
    train(0, "--num-image-tiles", 2)
    spec = {"run": "default", "checkpoint": 0, "seed": 1}
    old = picture(studio, spec)
    call(studio, "POST", "stars", spec)
    train(0, "--num-image-tiles", 2, "--new", "--init-from", "none")
    assert [group["run"] for group in get(studio, "stars")["groups"]] == ["default-old-1"]
    assert gap(picture(studio, spec), old) > 0


def test_the_stars_of_a_release_are_still_its_pictures(studio):
    release = Path(__file__).parents[1] / "released" / "format_2"
    for kind in ("checkpoints", "samples"):
        shutil.copytree(release / kind / "fast", Path(kind, "fast"))
    (group,) = get(studio, "stars")["groups"]
    assert group["has_checkpoint"]
    shown = [picture(studio, star["spec"]) for star in group["stars"]]
    assert gap(shown, [pixels(release / f"star-{number}.png") for number in (0, 1)]) <= 1
