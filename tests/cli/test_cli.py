import json
import shlex
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, strategies

from gantrain.cli.arguments import dispatch
from gantrain.cli.commands import COMMANDS, command
from gantrain.config.flags import flags_of
from gantrain.config.machine import Machine
from gantrain.errors import UsageError, as_flags, flag_name, spell, spelled
from gantrain.loop.request import TrainRequest
from gantrain.loop.resolve import for_resumed_run, new_recipe
from gantrain.recipes.fast import Fast
from gantrain.recipes.registry import find_recipe
from tests.support import draw_pictures, files_under, needs_posix, saved


def parsed(line):
    with mock.patch.object(command("train"), "run") as run, spelled(as_flags):
        dispatch(["train", *shlex.split(line)])
    return run.call_args.args[0].given


def test_a_typo_names_the_flag_meant_before_anything_is_done(train):
    train(0)
    before = files_under(".")
    assert "Did you mean --batch-size?" in train(1, "--new", "--bach-size", 8, status=2).err
    assert files_under(".") == before


@pytest.mark.parametrize("text", ["2024_01", "1e3", "007", "run#2", "True", "None", "[a]", "a,b"])
def test_text_stays_text(text):
    assert parsed(f"--name '{text}'") == parsed(f"--name='{text}'") == {"name": text}


@given(strategies.text(min_size=1).filter(lambda text: "\0" not in text and text[0] != "~"))
def test_any_text_survives_the_resume_command(text):
    given_flags = {"models_dir": text, "mirror": True, "aug_types": ("color", "cutout")}
    command = spell(
        TrainRequest(given_flags | {"new": True, "load_from": 3}).how_to_resume(), as_flags
    )
    assert parsed(command.removeprefix("gantrain")) == given_flags


def test_numbers_as_names_and_false_as_false(gantrain, train):
    draw_pictures(Path("2024"), range(3))
    train(1, "--data", "2024", "--name", "1e3")
    train(2, "--data", "2024", "--name", "1e3", "--new", "false")
    assert saved("1e3").header.parent == 1
    assert [path.name for path in Path("samples").iterdir()] == ["1e3"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--new", {"new": True}),
        ("--new --seed 1", {"new": True, "seed": 1}),
        ("--new False", {"new": False}),
        ("--new --new false", {"new": False}),
        ("--deterministic false", {"deterministic": False}),
        ("--patience None --keep-last ALL", {"patience": None, "keep_last": "all"}),
        ("--no-new", {"new": False}),
        ("--nonew", {"new": False}),
        ("--new --no-new", {"new": False}),
        ("--no-const --no-pl-reg", {"no_const": True, "no_pl_reg": True}),
        ("--no-no-const", {"no_const": False}),
        ("-Seed=3 --name -", {"seed": 3, "name": "-"}),
        ("--batch_size=8", {"batch_size": 8}),
        ("--num-train-steps 1e5", {"num_train_steps": 100_000}),
        ("--load-from -1 --disc-load-from -1", {"load_from": None, "disc_load_from": None}),
        ("--aug-types [translation,cutout]", {"aug_types": ("translation", "cutout")}),
        ("--aug-types none", {"aug_types": ()}),
    ],
)
def test_spellings(line, expected):
    assert parsed(line) == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--data nowhere", "nowhere does not exist"),
        ("--data", "--data needs a value"),
        ("--recipe --data .", "--recipe needs a value"),
        ("generate --image-size 512", "Use --scale."),
        ("generate --sounds 3", "lists them"),
        ("--epochs 3", "Use --num-train-steps. The step to stop at."),
        ("--seed 1", "gantrain --data ./images"),
        ("--image-size big", "--image-size must be"),
        ("--no-seed", "There is no setting --no-seed"),
        ("--dist-timeout 1e300", "up to 2000000"),
        ("--dist-url tcp://127.0.0.1:99999", "from 1 to 65535"),
        ("generate --config c.toml", "There is no setting --config"),
        ("--batch-size 1", "2 or more"),
        ("--batch-size 2.5", "a whole number"),
        ("--learning-rate nan", "a number above 0"),
        ("--aug-prob 2", "from 0 to 1, or auto"),
        ("--aug-types colour", "one of color,"),
        ("--world-size 0", "1 or more"),
        ("--world-size -2", "1 or more"),
        ("--device cuda:0,0", "distinct GPUs"),
        ("--name ../x", "folder name"),
        ("--new ./images", "true or false"),
        ("--new --load-from 1", "Pass one of them"),
        ("--data . --recipe stylegan2 --backbone resnet18", "no use for --backbone"),
        ("--data . --recipe fast --r1-gamma 1", "pass --recipe stylegan2"),
        ("--data my photos", "'photos' belongs to no flag"),
        ("--data . -- --interactive", "There is no flag --"),
        ("--data . --save-frames", "does nothing without --generate-interpolation"),
        ("--data . --fq-dict-size 8", "does nothing without --fq-layers"),
        ("--data . --generator-top-k-frac 0.1", "does nothing without --top-k-training"),
        ("--data . --fp16 --precision fp32", "contradicts"),
        ("--data . --guides nowhere", "--guides: nowhere does not exist"),
        ("genrate", "Did you mean generate?"),
        ("./images", "put --data before it"),
        ("generate", "Train first"),
        ("generate --seeds 5-1", "such as 1,5,10-20"),
        ("--config none.toml", "No such file"),
    ],
)
def test_wrong_usage_names_the_cause_and_writes_nothing(gantrain, line, message):
    assert message in gantrain(*shlex.split(line), status=2).err
    assert not list(Path().iterdir())


@pytest.mark.parametrize("name", COMMANDS)
def test_help_lists_every_flag_and_does_nothing_else(gantrain, name):
    text = gantrain(name, "--name", "x", "--help").out
    for field, flag in flags_of(command(name).Options).items():
        alias = f", {flag_name(flag.alias)}" if flag.alias else ""
        assert f"    {flag_name(field)}{alias}\n        {flag.help}" in text
    assert COMMANDS[name] in text and "undocumented" not in text
    assert not list(Path().iterdir())


def test_the_main_help_lists_the_commands_and_each_recipes_defaults(gantrain):
    text = gantrain().out
    assert all(summary in text for summary in COMMANDS.values())
    assert "[fast: 8; stylegan2: 16" in text
    own = gantrain("--recipe", "stylegan2", "-h").out
    rate = new_recipe(recipe="stylegan2").settings.learning_rate
    assert "[16] (model)" in own and f"The generator's learning rate. [{rate}]" in own


@needs_posix
@pytest.mark.parametrize(
    ("flag", "redirection", "status"),
    [("--version", ">&-", 0), ("--typo", "<&- >&- 2>&-", 2), ("--version", "| true", 0)],
)
def test_a_closed_stream_does_not_change_the_status(flag, redirection, status):
    program = f"{shlex.quote(sys.executable)} -m gantrain {flag}"
    script = f"{{ {program}; echo $? > status; }} {redirection}"
    assert subprocess.run(["sh", "-c", script], capture_output=True).stderr == b""
    assert int(Path("status").read_text()) == status


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_output_that_is_lost_to_a_full_disk_is_an_error():
    with Path("/dev/full").open("w") as full:
        program = [sys.executable, "-m", "gantrain", "--version"]
        done = subprocess.run(program, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1 and done.stderr.startswith("error: Cannot write to standard output")


def test_help_info_and_usage_errors_do_not_import_torch(processes, train):
    train(0)
    program = (
        "import sys; from gantrain.cli import run;"
        "statuses = [run(w.split()) for w in ('--help', 'info', '--bach-size 2', '--data gone')];"
        "assert statuses == [0, 0, 2, 2]; assert 'torch' not in sys.modules"
    )
    processes.python("-c", program).finish()


def test_settings_resolve_in_order():
    stored = {"seed": 1, "learning_rate": 0.5, "ttur_mult": 2, "data": ["/x"], "recipe": "fast"}
    Path("c.json").write_text('{"learning-rate": 0.25, "ttur_mult": 3}')
    request = TrainRequest(parsed("--config c.json --ttur-mult 4"))
    _, settings = for_resumed_run(request, Machine(), stored)
    assert settings.image_size == 128
    assert settings.backbone == Fast.defaults["backbone"]
    assert (settings.seed, settings.learning_rate, settings.ttur_mult) == (1, 0.25, 4)


CONFIGS = {
    "c.toml": '# größer\nImage-Size = 64\nname = "été"\nMIRROR = true\nrecipe = "StyleGAN2"\n',
    "c.JSON": '{\n"image_size": 64.0,\n"Name": "été",\n"--mirror": true, "recipe": "stylegan2"}\n',
}


@pytest.mark.parametrize("name", CONFIGS)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_config_file_as_people_save_it(name, newline, encoding):
    Path(name).write_bytes(CONFIGS[name].replace("\n", newline).encode(encoding))
    values = parsed(f"--config {name}")
    assert find_recipe(values.pop("recipe")).name == "stylegan2"
    assert values == {"image_size": 64, "name": "été", "mirror": True, "config": name}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('name = "été"'.encode("cp1252"), "Save it as UTF-8"),
        (b'[\n{"seed": 1}\n]', "JSON array"),
        (b"[train]\nseed = 1", "top level"),
        ("name = \u201cx\u201d".encode(), "straight quotes"),
        (b'data = "C:\\Users"', "backslash"),
        ("seed =\xa01".encode(), "not valid TOML.*line 1, column 7"),
        (b'// mine\n{"seed": 1}', "not valid TOML.*line 1"),
        (b"\r\n", "empty"),
        (b"bach_size = 4", "Did you mean --batch-size"),
        (b'{"seed": 1, "Seed": 2}', "--seed is set twice"),
        (b'{"seed": true}', "--seed must be a whole number"),
        (b'{"seed": 1,}', "not valid JSON.*line 1 column 1[12]"),
        (b"a." * 20_000 + b"a = 1", "2,000 dots at most"),
        (b"x = {" + b"a." * 20_000 + b"a = 1}", "2,000 dots at most"),
        (b"x = " + b"[" * 100_000, "not valid TOML"),
        (b"\n" * 1_000_001, "1 MB at most"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_config_file_names_the_cause(content, message):
    Path("c").write_bytes(content)
    with spelled(as_flags), pytest.raises(UsageError, match=f"(?s)--config c: .*{message}"):
        parsed("--config c")


def test_a_config_file_may_have_any_number_of_blank_lines():
    Path("c").write_text("\n" * 900_000 + "seed = 1")
    assert parsed("--config c")["seed"] == 1


@pytest.mark.skipif(not Path("/dev/zero").exists(), reason="needs /dev/zero")
def test_an_endless_config_file_is_refused(gantrain):
    assert "1 MB at most" in gantrain("--config", "/dev/zero", status=2).err


def test_info(gantrain, train):
    train(3, "--save-every", 2)
    facts = json.loads(gantrain("info", "--json").out)
    assert (facts["step"], facts["finished"], facts["settings"]["image_size"]) == (3, True, 32)
    listed = [(row["number"], row["step"]) for row in facts["checkpoints"]]
    assert listed == [(0, 0), (1, 2), (2, 3)]
    assert all(Path(row["path"]).is_file() for row in facts["checkpoints"])
    assert "step 2 (of 3)" in gantrain("info", "--load-from", 1).out
    assert "Choose a run with --name: default" in gantrain("info", "--name", "x", status=2).err


def test_escape_sequences_in_file_names_are_not_printed(gantrain):
    assert "\x1b" not in gantrain("--data", "\x1b[2Jgone\udcff", status=2).err
