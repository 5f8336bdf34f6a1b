import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from gantrain import UsageError, load_generator
from gantrain.inference import latent_file
from gantrain.networks.stylegan2.generator import StyleGenerator
from tests.inference.stubs import model_around, model_of, select, stub_model
from tests.models import both_recipes, gap, pixels, tiles
from tests.support import draw_picture, draw_pictures, files_under


@pytest.fixture
def project(gantrain):
    """Returns the match as PSNR."""
    draw_picture(99).save("photo.jpg")

    def run(path, picture, *words):
        flags = "--load-from", path, "--backbone", "none", "--steps", 4
        said = gantrain("project", picture, *flags, *words).out
        return float(re.search(r"matches at (\S+) dB", said)[1])

    return run


@both_recipes
def test_a_models_own_sample_is_found_again_and_can_be_generated(gantrain, project, model, kind):
    source = "--load-from", model(kind)
    gantrain("generate", *source, "--seeds", 5, "--trunc-psi", 1, "--out", "own")
    start = project(model(kind), "own/seed_5.png", "--steps", 1)
    match = project(model(kind), "own/seed_5.png", "--steps", 100, "--out", "found.safetensors")
    assert match >= max(25, start + 5)

    ((target, found),) = tiles("found_compared.png")
    assert gap(target, pixels("own/seed_5.png")) == 0
    gantrain("generate", *source, "--latents", "found.safetensors", "--out", "again")
    assert gap(found, pixels("again/found.png")) <= 1
    loop = "--seeds", 1, "--interpolation-num-steps", 2, "--out", "frames"
    gantrain("interpolate", *source, "--latents", "found.safetensors", *loop)
    assert gap(found, pixels("frames/0000.png")) <= 1


def test_the_backbone_the_class_and_the_map_steer_the_search(project, model, backbone):
    path = model("fast", "conditional", "guided")
    draw_picture(7, mode="L").save("map.png")
    choices = [(), ("--backbone", backbone), ("--class", "roses"), ("--guides", "map.png")]
    found = set()
    for number, words in enumerate(choices):
        project(path, "photo.jpg", "--out", f"{number}.safetensors", *words)
        found.add(str(safetensors.torch.load_file(f"{number}.safetensors")["styles"].tolist()))
    assert len(found) == len(choices)


def test_python_projects_an_image_and_generates_from_the_result(model):
    generator, seen = load_generator(model("stylegan2")), []
    found = generator.project(
        draw_picture(1), steps=4, backbone="none", progress=lambda *now: seen.append(now)
    )
    assert [(step, steps) for step, steps, _ in seen] == [(step, 4) for step in range(5)]
    assert seen[-1][2].shape == (32, 32, 3)
    found.save("found.safetensors")
    assert gap(generator.pictures([found, "found.safetensors"]), [found.picture] * 2) <= 1
    variations = generator.pictures(range(2), around=found, spread=0.5)
    assert gap(variations[0], found.picture) > 1 and gap(*variations) > 1
    with pytest.raises(UsageError, match="another model"):
        load_generator(model("fast")).pictures(found)


def test_an_exception_from_progress_cancels_the_search(model):
    def cancel(step, steps, picture):
        if step == 2:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        load_generator(model("fast")).project(
            draw_picture(1), steps=16, backbone="none", progress=cancel
        )


def test_nvidias_npz_gives_a_picture_for_each_latent_and_is_never_unpickled(gantrain, model):
    source, loaded = ("--load-from", model("stylegan2")), model_of(model("stylegan2"))
    specs = select(loaded, [1, 2])
    styles = np.stack([loaded.latent(spec).styles for spec in specs])
    np.savez("w.npz", w=styles)
    gantrain("generate", *source, "--latents", "w.npz", "--out", "out")
    assert gap([pixels("out/w.png"), pixels("out/w-2.png")], list(loaded.pictures(specs))) <= 1
    for arrays, cause in (
        ({"w": styles[:, :3]}, "has the shape [2, 3, "),
        ({"w": styles * np.nan}, "is corrupt"),
        ({"w": styles.astype(object)}, "is corrupt"),
        ({"z": styles}, "has the shape"),
        ({"styles": styles}, "is not a latent"),
    ):
        np.savez("bad.npz", **arrays)
        assert cause in gantrain("generate", *source, "--latents", "bad.npz", status=2).err


@pytest.mark.parametrize("kind", ["fast", "stylegan2"])
def test_an_npy_of_z_is_like_seeds_and_one_of_w_has_its_class_in_it(model, kind):
    path = model(kind, "conditional", "guided")
    generator, loaded = load_generator(path), model_of(path)
    np.save("z.npy", generator.latents(range(3)).double())
    for options in ({}, {"class_name": "roses", "truncation": 0.5}):
        assert (
            gap(generator.pictures("z.npy", **options), generator.pictures(range(3), **options))
            <= 1
        )
    w = np.stack([loaded.latent(each).styles for each in select(loaded, range(3))])
    for array, count in ((w, 3), (w[:, :1], 3), (w[:, 0], 3), (w[0], 1), (w[0, 0], 1)):
        np.save("w.npy", array)
        np.savez("w.npz", w=array)
        # So narrow a mapping network cannot tell rows of w from z.
        file = "w.npz" if kind == "stylegan2" and array.ndim < 3 else "w.npy"
        assert gap(generator.pictures(file), generator.pictures(range(count))) <= 1


def test_rows_as_wide_as_z_and_w_are_told_apart_by_the_mean_w_or_else_asked_about():
    torch.manual_seed(0)
    widths = {"latent_dim": 256, "style_dim": 256, "widths": [4] * 3, "channels": 3}
    network = StyleGenerator(**widths, mapping_layers=2, mapping_rate=0.01, clamp=None)
    loaded = model_around(network)
    z = loaded.sampler.latents(range(2))
    w = loaded.generator.styles(z)[:, 0]
    for rows in (z, w):
        np.save("rows.npy", rows)
        assert (
            gap(list(select(loaded, "rows.npy").pictures()), list(select(loaded, "0-1").pictures()))
            <= 1
        )
    np.save("rows.npy", -w)
    with pytest.raises(UsageError, match="could hold z or w"):
        select(loaded, "rows.npy")
    np.savez("rows.npz", z=w)
    assert (
        gap(list(select(loaded, "rows.npz").pictures()), list(select(loaded, "0-1").pictures())) > 1
    )


def test_a_latent_file_past_a_limit_is_refused_unread(monkeypatch):
    loaded = stub_model()
    with Path("large.safetensors").open("wb") as file:
        file.truncate(latent_file.MAX_BYTES + 1)
    with pytest.raises(UsageError, match="may hold 256"):
        select(loaded, "large.safetensors")
    monkeypatch.setattr(latent_file, "MAX_BYTES", 2000)
    monkeypatch.setattr(latent_file, "MAX_LATENTS", 2)
    np.savez_compressed("packed.npz", z=np.zeros((1000, 8)))
    np.save("many.npy", np.ones((3, 8)))
    Path("cut.npy").write_bytes(Path("many.npy").read_bytes()[:-1])
    for name, cause in (
        ("packed.npz", "holds 64 kB"),
        ("many.npy", "limit is 2"),
        ("cut.npy", "corrupt"),
    ):
        with pytest.raises(UsageError, match=cause):
            select(loaded, name)


def test_a_folder_is_projected_once_with_its_own_maps_and_gives_its_pictures_back(gantrain, model):
    path = model("fast", "conditional", "guided")
    for folder, mode in (("photos", "RGB"), ("maps", "L")):
        draw_pictures(Path(folder, "a"), [1], mode=mode)
        draw_pictures(Path(folder, "b"), [2], mode=mode)
    Path("photos/notes.txt").write_text("no picture")
    words = "project", "photos", "--load-from", path, "--steps", 1, "--backbone", "none"
    words += "--guides", "maps", "--out"
    gantrain(*words, "found")
    Path("found/b/2.safetensors").unlink()  # as if it was stopped
    said = gantrain(*words, "found").out
    assert "Skipping 1 picture" in said and "b/2 matches" in said and "a/1 matches" not in said
    assert "another --out" in gantrain(*words, "found", "--steps", 2, status=2).err
    assert "join the pictures" in gantrain(*words, "photos/found", status=2).err

    gantrain("generate", "--load-from", path, "--latents", "found", "--out", "again")
    generator = load_generator(path)
    found = generator.project_folder("photos", steps=1, backbone="none", guide="maps")
    assert list(found) == ["a/1", "b/2"]
    for name in found:
        alone = generator.project(
            f"photos/{name}.png", steps=1, backbone="none", guide=f"maps/{name}.png"
        )
        shown = (
            pixels(f"again/{name}.png"),
            tiles(f"found/{name}_compared.png")[0, 1],
            found[name].picture,
        )
        assert gap(shown, [alone.picture] * 3) <= 1


def test_a_folder_continues_without_out_too(gantrain, model):
    words = "project", draw_pictures(Path("photos"), [1]), "--load-from", model("fast")
    said = [gantrain(*words, "--steps", 1, "--backbone", "none").out for _ in range(2)]
    assert "matches" in said[0] and "Skipping 1 picture" in said[1]


@pytest.mark.parametrize("kind", ["fast", "stylegan2"])
def test_latents_keep_their_class_however_alike_the_classes_are(model, kind):
    loaded = model_of(model(kind, "conditional", "guided"))
    np.save("z.npy", loaded.sampler.latents(range(60)))
    assert list(map(loaded.class_of, select(loaded, "z.npy"))) == loaded.classes * 20
    roses = select(loaded, "z.npy", class_="roses")
    assert set(map(loaded.class_of, roses)) == {"roses"}
    if kind == "fast":  # Its w holds the class itself.
        np.save("w.npy", np.stack([loaded.latent(each).styles for each in roses]))
        assert set(map(loaded.class_of, select(loaded, "w.npy"))) == {"roses"}


def test_a_tilde_is_the_home_folder_in_python(model, monkeypatch):
    home = draw_pictures(Path("home"), [1]).absolute()
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(home))
    generator = load_generator(model("fast", "conditional", "guided"))
    found = generator.project("~/1.png", steps=1, backbone="none", guide="~/1.png")
    found.save("~/found.safetensors")
    generator.export("~/g.safetensors")
    assert {path.name for path in home.iterdir()} == {"1.png", "found.safetensors", "g.safetensors"}


def test_a_second_projection_takes_another_name(project, model):
    for _ in range(2):
        project(model("fast"), "photo.jpg")
    names = {path.stem for path in Path("samples/default").glob("*.safetensors")}
    assert names == {"projected_photo", "projected_photo-2"}


def test_a_latent_of_another_model_and_other_files_are_refused(gantrain, project, model):
    project(model("fast"), "photo.jpg", "--out", "found.safetensors")
    for latent, cure in (
        ("found.safetensors", "project the picture again"),
        ("photo.jpg", "is not a latent"),
        (model("fast"), "is not a latent"),
    ):
        words = "--load-from", model("stylegan2"), "--latents", latent
        assert cure in gantrain("generate", *words, status=2).err


@pytest.mark.parametrize(
    ("words", "cure"),
    [
        ("", "gantrain project photo.jpg"),
        ("missing.jpg", "is not a file"),
        ("mine.safetensors", "Cannot use"),
        ("photo.jpg --out mine.safetensors", "choose another --out"),
        ("photo.jpg --out found.png", ".safetensors"),
        ("photo.jpg --class roses", "--conditional"),
    ],
)
def test_bad_input_names_the_cure_and_writes_nothing(gantrain, project, model, words, cure):
    shutil.copy(model("fast"), "mine.safetensors")
    before = files_under(".")
    assert cure in gantrain("project", *words.split(), "--load-from", model("fast"), status=2).err
    assert files_under(".") == before
