import io
import json
import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

from gantrain.config.data_sources import data_sources
from gantrain.data.reading import pillow
from gantrain.errors import UsageError
from gantrain.runs.layout import OUTPUT_MARK, SHARED_MARK
from tests.data.helpers import load
from tests.support import (
    catalog_of,
    contents,
    draw_picture,
    draw_pictures,
    files_under,
    needs_posix,
)


@pytest.fixture
def animals():
    draw_pictures(Path("pets/cats/young"), range(3))
    draw_pictures(Path("pets/dogs"), range(3, 5))
    return Path("pets")


@pytest.mark.parametrize("format", ["zip", "tar", "gztar", "xztar"])
@pytest.mark.parametrize("cache_gb", [0, 1])
def test_an_archive_gives_what_its_folder_gives(animals, format, cache_gb):
    archive = shutil.move(shutil.make_archive("packed", format, ".", "pets"), "no suffix")
    folder = catalog_of(animals)
    for _ in ("first start", "second start"):
        packed = catalog_of(archive, cache_gb=cache_gb)
        assert contents(packed) == contents(folder) and len(folder) == 5
        assert packed.classes == folder.classes == ["cats", "dogs"]
        assert packed.labels.tolist() == folder.labels.tolist()
    assert np.bincount(folder.labels).tolist() == [3, 2]


def test_several_sources_and_commas_in_paths(animals):
    draw_pictures(Path("red, white"), [7])
    draw_picture(8).save("one.png")
    sources = data_sources("pets/dogs,red, white, one.png,pets/dogs")
    assert sources == ("pets/dogs", "red, white", "one.png", "pets/dogs")
    catalog = catalog_of(*sources)
    assert len(catalog) == 4 and catalog.classes == ["dogs", "red, white"]


@pytest.mark.parametrize(("labels", "classes"), [([["00000/0.png", 7]], ["7"]), (None, [])])
def test_nvidias_labels_replace_folder_names(labels, classes):
    draw_pictures(Path("set/00000"), [0])
    draw_pictures(Path("set/00001"), [1])
    Path("set/dataset.json").write_text(json.dumps({"labels": labels}))
    catalog = catalog_of(shutil.make_archive("set", "zip", "set"))
    assert (len(catalog), catalog.classes, catalog.stats.skipped) == (2, classes, [])


@needs_posix
def test_odd_names_and_links():
    folder = Path("my [best] v1.2")
    folder.mkdir()
    names = ["a b.JPG", "[1].jpeg", "x.y.z.PnG", "猫.png", "no suffix", ".hidden.png", "*.png"]
    for seed, name in enumerate(names):
        draw_picture(seed).save(folder / name, "PNG")
    (folder / "loop").symlink_to(folder.absolute())
    (folder / "elsewhere").symlink_to(draw_pictures(Path("outside"), [20]).absolute())
    (folder / "broken.png").symlink_to("nothing")
    os.mkfifo(folder / "pipe.png")
    catalog = catalog_of(folder)
    assert len(catalog) == len(names) + 1
    assert len(catalog.stats.skipped) == 1 and "broken.png" in catalog.stats.skipped[0]


def patched_zip(names, *changes):
    """With `changes` to the bytes of its headers, which zipfile would not write."""
    with zipfile.ZipFile("a.zip", "w") as archive:
        for seed, name in enumerate(names):
            with archive.open(name, "w") as file:
                draw_picture(seed).save(file, "PNG")
    content = Path("a.zip").read_bytes()
    for old, new in changes:
        content = content.replace(old, new)
    Path("a.zip").write_bytes(content)
    return "a.zip"


def test_a_zips_unmarked_names_are_utf8_or_else_dos():
    changes = (b"cafXX/", "café/".encode()), (b"grYn/", "grün/".encode("cp437"))
    archive = patched_zip(["cafXX/0.png", "grYn/1.png", "山/2.png"], *changes)
    assert catalog_of(archive).classes == ["café", "grün", "山"]


def test_deflate64_gets_one_message_that_says_to_unpack():
    start = b"\x14\0\0\0"  # the version needed, and the flags; the method follows
    archive = patched_zip(["0.png", "1.png"], (start + b"\0\0", start + b"\x09\0"))
    with pytest.raises(UsageError, match=r"^[^\n]*a\.zip[^\n]*Deflate64. Unpack it[^\n]*$"):
        catalog_of(archive)


def test_pictures_in_formats_that_are_not_read_are_named(own_pictures, capsys):
    for name in ("hero.PSD", "sky.exr"):
        (own_pictures / name).write_bytes(b"layers")
    load(own_pictures)
    assert "2 pictures inside the data: hero.PSD, sky.exr" in capsys.readouterr().err


def test_a_name_that_is_no_text():
    with tarfile.open("old.tar", "w", encoding="latin-1", format=tarfile.GNU_FORMAT) as archive:
        archive.add(draw_pictures(Path("x"), [0]) / "0.png", "été.png")
    assert [len(catalog_of("old.tar")) for _ in range(2)] == [1, 1]


def test_clutter_is_skipped_quietly_and_damage_by_name(train, own_pictures):
    whole = (own_pictures / "0.png").read_bytes()
    (own_pictures / "__MACOSX").mkdir()
    for name in (".DS_Store", "._0.png", "Thumbs.db", "notes.txt", "__MACOSX/0.png"):
        (own_pictures / name).write_bytes(whole if "MAC" in name else b"BM, says this text")
    assert train(0, "--data", own_pictures).err == ""

    damaged = {"cut.png": whole[:500], "empty.jpg": b"", "noise.webp": b"x" * 99, "cut": whole[:20]}
    for name, content in damaged.items():
        (own_pictures / name).write_bytes(content)
    draw_picture(30, (20, 90)).save(own_pictures / "small.png")
    before = files_under(own_pictures)
    for steps in (1, 2):
        outcome = train(steps, "--data", own_pictures)
        assert "Found 11 pictures" in outcome.out and "and so enlarged: 1." in outcome.out
        assert "Skipped 4 files" in outcome.err and all(
            f"{name}: " in outcome.err for name in damaged
        )
    assert files_under(own_pictures) == before


def test_a_run_in_the_data_folder_does_not_train_on_its_own_output(
    train, own_pictures, monkeypatch
):
    monkeypatch.chdir(own_pictures)
    for steps in (1, 2):
        assert "Found 10 pictures" in train(steps, "--data", ".", "--cache-dir", "cache").out


def test_own_output_is_known_by_its_mark_or_as_a_released_run_and_by_nothing_else(own_pictures):
    layouts = {
        "marked": [OUTPUT_MARK, "generated.png"],
        "released": ["reals.png", "model_0.png", "step_5.png"],
        "shared": [SHARED_MARK, "reals.png", "model_0.png", "mine.png"],
        "family": ["lineage.json", "mine.png"],
    }
    for folder, names in layouts.items():
        (own_pictures / folder).mkdir()
        for name in names:
            picture = (own_pictures / "0.png").read_bytes() if name.endswith("png") else b""
            (own_pictures / folder / name).write_bytes(picture)
    nested = {name for name in catalog_of(own_pictures).names() if "/" in name}
    assert nested == {"shared/mine.png", "family/mine.png"}


def test_heic_without_the_extra_is_counted_until_it_is_installed(own_pictures, monkeypatch, capsys):
    readers = pillow.readers()
    draw_picture(30).save(own_pictures / "IMG_1.HEIC", "HEIF")
    with monkeypatch.context() as without:
        without.setattr(pillow, "readers", lambda: [name for name in readers if name != "HEIF"])
        load(own_pictures)
    assert (
        'Skipped 1 HEIC picture. To read HEIC, run `pip install ".[heic]"`'
        in capsys.readouterr().err
    )
    assert len(catalog_of(own_pictures)) == 11


def test_nothing_usable_says_what_was_found():
    Path("stuff").mkdir()
    with pytest.raises(UsageError, match="It is empty"):
        catalog_of("stuff")
    for name in ("a.txt", "b.TXT", "c.mp4", "d.jpg", "e.zip"):
        Path("stuff", name).write_text("text")
    with pytest.raises(
        UsageError,
        match=r"(?s)d\.jpg: damaged.*1 video inside the data: c\.mp4.*1 archive.*2 \.txt, 1 \.mp4",
    ):
        catalog_of("stuff")


def test_members_that_point_outside_are_read_and_nothing_is_written(pictures, tmp_path):
    Path("in").mkdir()
    names = ["../x.png", str(tmp_path / "y.png")]
    with zipfile.ZipFile("in/a.zip", "w") as zipped, tarfile.open("in/a.tar", "w") as tarred:
        for name in names:
            zipped.writestr(name, content := (pictures / "0.png").read_bytes())
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tarred.addfile(member, io.BytesIO(content))
    assert len(catalog_of("in/a.zip", "in/a.tar")) == 4
    assert not list(tmp_path.rglob("*.png")) and not (tmp_path.parent / "x.png").exists()


@needs_posix
def test_a_member_that_inflates_is_refused_under_a_memory_cap(processes, pictures):
    with zipfile.ZipFile("bomb.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.write(pictures / "0.png", "good.png")
        for name in ("honest.png", "lying.png"):
            with archive.open(name, "w") as member:
                for _ in range(520):
                    member.write(bytes(1 << 20))
        archive.getinfo("lying.png").file_size = 100
    program = (
        "import resource; resource.setrlimit(resource.RLIMIT_DATA, (400 << 20,) * 2);"
        "from gantrain.config.settings import Settings\n"
        "from gantrain.data.loader import open_loader\n"
        "with open_loader(Settings(data=('bomb.zip',))) as it: it.announce()"
    )
    text = processes.python("-c", program).finish()
    assert "Found 1 picture" in text and "honest.png: inflates past the limit of 512 MiB" in text
    assert "lying.png: cannot be unpacked" in text


def test_archives_that_were_cut_short(pictures):
    for format in ("zip", "gztar"):
        archive = Path(shutil.make_archive("cut", format, pictures))
        os.truncate(archive, archive.stat().st_size * 2 // 3)
    with pytest.raises(UsageError, match="cut short"):
        catalog_of("cut.zip")
    catalog = catalog_of("cut.tar.gz")
    assert 3 < len(catalog) < 10 and "cut short" in catalog.stats.skipped[0]
