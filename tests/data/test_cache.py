import os
import shutil
import signal
import time
import types
from collections import Counter
from pathlib import Path

import psutil
import pytest
from hypothesis import given, strategies

from gantrain.data.cache import workers
from gantrain.data.opening import open_catalog
from gantrain.data.order import picture_at, share_of_step
from gantrain.errors import UsageError
from gantrain.training.trainer import Trainer
from tests.data.helpers import load, settings_of
from tests.support import (
    catalog_of,
    contents,
    draw_picture,
    draw_pictures,
    needs_posix,
    steps_saved,
)

PICTURE_BYTES = 32 * 32 * 3


def cached_bytes():
    return sum(path.stat().st_size for path in Path().rglob("pixels"))


@given(
    count=strategies.integers(1, 60),
    seed=strategies.integers(0, 2**53),
    world=strategies.integers(1, 7),
    share=strategies.integers(2, 9),
)
def test_each_picture_comes_once_an_epoch_on_any_process_count(count, seed, world, share):
    per_step = world * share
    shown = [
        picture_at(position, count, seed)
        for seen in range(0, 3 * count, per_step)
        for rank in range(world)
        for position in share_of_step(seen, per_step, rank, world)
    ]
    for epoch in range(3):
        assert Counter(shown[epoch * count :][:count]) == Counter(range(count))


def test_the_order_differs_by_epoch_and_seed_and_never_by_version():
    def epoch(number, seed):
        return [picture_at(10 * number + offset, 10, seed) for offset in range(10)]

    assert epoch(1, 42) != epoch(0, 42) != epoch(0, 43)
    assert epoch(0, 42) == [1, 5, 3, 6, 9, 4, 2, 8, 0, 7]


def test_only_changed_files_are_decoded_again(own_pictures):
    assert [catalog_of(own_pictures).stats.decoded for _ in range(2)] == [10, 0]
    draw_picture(50).save(own_pictures / "3.png")
    draw_pictures(own_pictures, [51])
    (own_pictures / "4.png").unlink()
    catalog = catalog_of(own_pictures)
    assert catalog.stats.decoded == 2
    assert contents(catalog) == contents(catalog_of(own_pictures, cache_dir="fresh"))


@pytest.mark.parametrize("data", ["set", "set.tar"])
def test_a_picture_that_is_replaced_by_one_of_its_size_and_time_is_noticed(data):
    Path("set").mkdir()
    for seed in (0, 1):
        draw_picture(seed, (32, 32)).save("set/a.bmp")
        os.utime("set/a.bmp", (0, 0))
        os.utime(shutil.make_archive("set", "tar", "set"), (0, 0))
        assert contents(catalog_of(data)) == [draw_picture(seed, (32, 32)).tobytes()]
        time.sleep(0.02)  # A file system's clock is coarse.


def test_cached_or_streamed_with_any_workers_the_batches_are_the_same(pictures, capsys):
    ways = {
        "streamed": {"cache_gb": 0, "num_workers": 2},
        "half": {"cache_gb": 4e-5, "num_workers": 1},
        "cached": {"num_workers": 2},
        "warm": {},
    }
    sizes, batches = [], set()
    for name, flags in ways.items():
        batches.add(
            load(pictures, 16, dataset_aug_prob=0.5, mirror=True, **flags)[1].pixels.tobytes()
        )
        assert ("Not in the cache" in capsys.readouterr().out) == (name in ("streamed", "half"))
        sizes.append(cached_bytes())
    assert len(batches) == 1
    assert 0 == sizes[0] < sizes[1] <= 4e4 < sizes[2] == sizes[3]


def test_the_budget_evicts_other_data_and_then_dead_pixels(pictures):
    budget = {"cache_gb": 12 * PICTURE_BYTES / 1e9, "cache_dir": "small"}
    reader = catalog_of(pictures, **budget)
    before = contents(reader)
    for first in (20, 40):
        for seed in range(10):
            draw_picture(first + seed).save(draw_pictures(Path("other"), []) / f"{seed}.png")
        catalog = catalog_of("other", **budget)
        assert catalog.stats.streamed == 0 and cached_bytes() == 10 * PICTURE_BYTES
        assert b"".join(sorted(contents(catalog))) != b"".join(sorted(before))
    assert contents(reader) == before and list(Path("small").rglob("pixels"))


@pytest.mark.parametrize("name", ["pixels", "index"])
@pytest.mark.parametrize("damage", ["cut", "garbled", "gone"])
def test_a_damaged_cache_changes_no_pixel(pictures, name, damage):
    before = contents(catalog_of(pictures))
    [path] = Path().rglob(name)
    size = path.stat().st_size
    path.unlink()
    if damage != "gone":
        path.write_bytes(b"x" * (size // 2 if damage == "cut" else size))
    assert contents(catalog_of(pictures)) == before
    catalog_of(pictures)  # Corrupt pixels are noticed when read, and rebuilt by the next start.
    catalog = catalog_of(pictures)
    assert (contents(catalog), catalog.stats.decoded, catalog.stats.streamed) == (before, 0, 0)
    assert (catalog.records["start"] >= 0).all()


@pytest.mark.parametrize("name", ["index", "listing"])
def test_no_flipped_bit_in_the_index_goes_unnoticed(name):
    archive = shutil.make_archive("two", "zip", draw_pictures(Path("two"), range(2), size=(8, 8)))
    before = catalog_of(archive)
    [path] = Path().rglob(name)
    intact = path.read_bytes()
    for bit in range(0, 8 * len(intact), 19):
        corrupt = bytearray(intact)
        corrupt[bit // 8] ^= 1 << bit % 8
        path.write_bytes(corrupt)
        catalog = catalog_of(archive)
        assert (catalog.fingerprint, catalog.names()) == (before.fingerprint, before.names())
        assert catalog.stats.decoded == (name == "index") and contents(catalog) == contents(before)
    assert catalog_of(archive).stats.decoded == 0


@pytest.mark.parametrize("crop_size", [None, 32])
def test_pixels_that_are_truncated_during_a_run_are_decoded_again(pictures, crop_size):
    catalog = catalog_of(pictures, crop_size=crop_size)
    before = [catalog.picture(index).tobytes() for index in range(10)]
    os.truncate(next(Path().rglob("pixels")), 5000)
    assert [catalog.picture(index).tobytes() for index in range(10)] == before


def test_pixels_that_windows_will_not_delete_stay_in_use(pictures, own_pictures, monkeypatch):
    budget = {"cache_gb": 12 * PICTURE_BYTES / 1e9}
    before = contents(catalog_of(own_pictures, **budget))
    unlink = Path.unlink

    def unlink_unless_open(path, **options):
        if path.name == "pixels":
            error = PermissionError("in use")
            error.winerror = 32
            raise error
        unlink(path, **options)

    monkeypatch.setattr(Path, "unlink", unlink_unless_open)
    monkeypatch.setattr("gantrain.runtime.files._IN_USE_SECONDS", 0)
    other = catalog_of(pictures, **budget)  # It cannot evict the first store.
    assert other.stats.streamed == 8 and contents(other) == before
    assert catalog_of(own_pictures, **budget).stats.decoded == 0
    for path in own_pictures.iterdir():
        os.utime(path, (0, 0))
    assert contents(catalog_of(own_pictures, **budget)) == before  # Nor drop its stale pixels.


def test_the_cache_leaves_half_of_the_disk_however_often_it_is_opened(pictures, monkeypatch):
    def usage(path):
        return types.SimpleNamespace(free=8 * PICTURE_BYTES - cached_bytes())

    monkeypatch.setattr("shutil.disk_usage", usage)
    assert [catalog_of(pictures).stats.streamed for _ in range(3)] == [6, 6, 6]


def test_a_passing_failure_is_not_remembered(own_pictures, monkeypatch):
    with (
        monkeypatch.context() as patch,
        pytest.raises(UsageError, match="too large for the memory"),
    ):
        patch.setattr("gantrain.data.reading.decode._reduced", lambda *_: bytes(2**60))
        catalog_of(own_pictures)
    assert len(catalog_of(own_pictures)) == 10


def test_without_a_usable_cache_pictures_are_streamed(pictures, capsys):
    Path("a file").touch()
    assert contents(catalog_of(pictures, cache_dir="a file")) == contents(catalog_of(pictures))
    assert "--cache-dir" in capsys.readouterr().err


BUILD = """
import os, sys
from gantrain.config.settings import Settings
from gantrain.data import loader
from gantrain.data.cache import scanner, store
scanner._COMMIT_SECONDS = 0
original, added = store.Store.add, []
def add(*arguments, **options):
    added.append(original(*arguments, **options))
    if len(added) == int(sys.argv[1]):
        os.kill(os.getpid(), 9)
    return added[-1]
store.Store.add = add
with loader.open_loader(Settings(data=("many",), image_size=32, num_workers=1)) as opened:
    print(opened.catalog.stats.decoded)
"""


@needs_posix
def test_a_killed_build_and_two_at_once_harm_nothing(processes):
    draw_pictures(Path("many"), range(200))
    processes.python("-c", BUILD, 51).finish(-signal.SIGKILL)
    builds = [processes.python("-c", BUILD, 0) for _ in range(2)]
    assert sorted(int(build.finish().split()[-1]) for build in builds) == [0, 150]
    assert contents(catalog_of("many")) == contents(
        catalog_of("many", cache_gb=0, cache_dir="none")
    )


def before_step(monkeypatch, step, action):
    original = Trainer.train

    def train(self, pixels, **options):
        if self.progress.step == step:
            action()
        return original(self, pixels, **options)

    monkeypatch.setattr(Trainer, "train", train)


@pytest.mark.parametrize("fate", ["vanishes", "changes"])
def test_a_streamed_file_that_is_lost_saves_and_stops(train, own_pictures, monkeypatch, fate):
    path = own_pictures / "3.png"
    flags = ["--data", own_pictures, "--cache-gb", 0]
    with monkeypatch.context() as patch:
        before_step(
            patch, 1, path.unlink if fate == "vanishes" else lambda: draw_picture(99).save(path)
        )
        assert f"{path} was there when the run started" in train(20, *flags, status=1).err
    assert 2 <= steps_saved()[-1] < 20
    assert "1 removed" in train(20, *flags).out


def test_a_cached_file_may_vanish(own_pictures):
    catalog = catalog_of(own_pictures)
    expected = contents(catalog_of(own_pictures, cache_dir="fresh"))
    (own_pictures / "3.png").unlink()
    assert contents(catalog) == expected


@needs_posix
def test_a_worker_that_dies_is_replaced(pictures, capsys):
    with open_catalog(settings_of(pictures, cache_gb=0, num_workers=1)) as catalog:
        before = contents(catalog)
        [worker] = (p for p in psutil.Process().children() if workers._PROGRAM in p.cmdline())
        os.kill(worker.pid, signal.SIGKILL)
        assert contents(catalog) == before
    assert "A data worker died" in capsys.readouterr().err


def test_a_file_that_crashes_its_decoder_is_named_and_skipped(pictures, monkeypatch):
    crash = (
        "from gantrain.data.cache import workers as w; import os; original = w.prepare;"
        "w.prepare = lambda s, e, f: os._exit(9) if e.name == '3.png' else original(s, e, f);"
    )
    monkeypatch.setattr(
        workers, "_PROGRAM", workers._PROGRAM.replace("serve()", f"{crash} serve()")
    )
    catalog = catalog_of(pictures, num_workers=1)
    assert len(catalog) == 9 and "3.png: cannot be read (it crashes" in catalog.stats.skipped[0]
