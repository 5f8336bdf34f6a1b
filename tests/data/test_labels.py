import json
import shutil
from pathlib import Path

import pyarrow.parquet
import pytest

from gantrain.data.labels.folders import folder_classes
from gantrain.errors import UsageError
from tests.data.helpers import classes_by_name, load, save
from tests.support import draw_picture

NAMES = ["00/0.png", "00/1.png", "01/02.png", "01/3.png"]
COLOURS = dict(zip(NAMES, ["red", "blue", "blue", "red"], strict=True))
CSV = "file_name,label\n00/0.png,red\n00/1.png,blue\n01/02.png,blue\n01/3.png,red\n"


@pytest.fixture(autouse=True)
def _pictures():
    for seed, name in enumerate(NAMES):
        save(f"set/{name}", draw_picture(seed, (32, 32)))


def write_json(rows, path="set/dataset.json"):
    Path(path).write_text(json.dumps({"labels": rows}))


@pytest.mark.parametrize(
    "row",
    [
        lambda name, label: [name.replace("/", "\\"), label],
        lambda name, label: [name.upper(), float(label)],
        lambda name, label: [f"./{name}", [1 - label, label]],
    ],
    ids=["backslashes", "upper case", "one-hot"],
)
def test_a_dataset_json_is_found_in_a_zipped_folder(capsys, row):
    write_json([row(name, index % 2) for index, name in enumerate(NAMES)], "set/Dataset.JSON")
    classes = classes_by_name(shutil.make_archive("packed", "zip", ".", "set"))
    assert classes == {f"set/{name}": str(index % 2) for index, name in enumerate(NAMES)}
    assert "Classes: 0 (2), 1 (2)." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"labels": [["00/0.png", 0],]}', "is not valid JSON"),
        ('{"title": "x"}', "no list of labels"),
        ('{"labels": [["00/0.png", [0.5, 10]]]}', "not one-hot"),
        ('{"labels": [["00/0.png", 0.5]]}', "not a whole number"),
        ('{"labels": [["00/0.png", 0, 1]]}', "2 columns of labels"),
        ('{"labels": [["00/0.png", 0], ["00/0.png", 1]]}', "listed twice, as 0 and as 1"),
        ('{"labels": [["cat.png", 0]]}', "names none of the pictures"),
    ],
)
def test_an_unusable_dataset_json_is_refused_and_folders_are_a_choice(capsys, content, cause):
    Path("set/dataset.json").write_text(content)
    with pytest.raises(UsageError, match=rf"dataset\.json.*{cause}"):
        classes_by_name("set")
    assert load("set")[0].classes == [] and cause in capsys.readouterr().err
    assert set(classes_by_name("set", labels="folders").values()) == {"00", "01"}


@pytest.mark.parametrize(
    "table",
    [
        CSV,
        "\ufeff" + CSV.replace(",", ";").replace("\n", "\r\n"),
        CSV.replace(",", "\t").replace(".png", ""),
        "Colours, as of May\n\n" + CSV.replace("\n", "\n,\n") + "4 rows,\n",
        "sep=;\n" + CSV.replace(",", " ; ").replace("file_name", "File Name"),
        CSV.partition("\n")[2],
        CSV.replace("red", "red\0", 1),
        ",photo,colour\n0,0.png,red\n1,1.png,blue\n2,02.png,blue\n3,3.png,red\n",
        "class,id\nred,0\nblue,1\nblue,2\nred,3.0\n",
        'image;text;label\n0;"a, b\nc";red\n1;a, b;blue\n02;a, b;blue\n3;a, b;red',
        "file,blue,red\n0.png,0,1\n1.png,1,0\n02.png,1,0\n3.png,0,1\n",
        CSV.partition("\n")[2].replace(",", " "),
        CSV.replace("file_name,", "")
        .replace(",", "  ")
        .replace("label", "4\nsize label ")
        .replace("png", "png -1"),
        CSV.replace("\n0", "\nC:\\photos\\0"),
    ],
)
def test_a_table_as_spreadsheets_save_it(table):
    Path("table.csv").write_text(table, "utf-8", newline="")
    assert classes_by_name("set", labels="table.csv") == COLOURS
    Path("table.csv").rename("set/metadata.csv")
    assert classes_by_name("set") == COLOURS


def test_each_split_has_its_own_json_lines(capsys):
    for folder in ("00", "01"):
        names = [name for name in NAMES if name.startswith(folder)] + ["xx/3.png"] * (
            folder == "00"
        )
        rows = [{"file_name": n[3:], "colour": COLOURS.get(n, "x"), "size": 1} for n in names]
        Path(f"set/{folder}/metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert classes_by_name("set", label_column="Colour") == COLOURS
    assert "pictures that are missing: 3.png" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "flags", "cause"),
    [
        (CSV.encode("utf-16"), {}, "not UTF-8"),
        (CSV.encode(), {"label_column": "kind"}, "no column kind.*It has: label"),
        (b"file,a,b\n0.png,x,y\n", {}, "--label-column: a, b"),
        (CSV.replace("1.png,blue", "1.png,blue,dark").encode(), {}, "line 3: there are more cells"),
        (CSV.replace("1.png,blue", '1.png,"blue').encode(), {}, "quote is not closed"),
        (b"0.png\n1.png\n", {}, "needs a column of file names and a column of labels"),
        (b"file,label\n", {}, "has no rows"),
        (b"file,label\n1,red\n", {}, "1 could be any of"),
    ],
)
def test_an_unusable_table_names_the_cause(content, flags, cause):
    save("set/01/1.png", draw_picture(9))
    Path("table.csv").write_bytes(content)
    with pytest.raises(UsageError, match=cause):
        classes_by_name("set", labels="table.csv", **flags)


def test_a_parquet_table_and_a_list_of_attributes():
    table = pyarrow.table({"file_name": NAMES, "label": list(COLOURS.values())})
    pyarrow.parquet.write_table(table, "set/metadata.parquet")
    assert classes_by_name("set") == COLOURS
    rows = "".join(f"{name} -1 {1 if COLOURS[name] == 'red' else -1:2}\r\n" for name in NAMES)
    Path("attributes.txt").write_text(f"4\r\nBald Red \r\n{rows}")
    found = classes_by_name("set", labels="attributes.txt", label_column="Red")
    assert found == dict(zip(NAMES, ["1", "-1", "-1", "1"], strict=True))
    with pytest.raises(UsageError, match="--label-column: Bald, Red"):
        classes_by_name("set", labels="attributes.txt")


@pytest.mark.parametrize(
    ("typed", "classes"),
    [
        ("oak|Oak|oak.|pine", "oak|oak|oak|pine"),
        ("Red_Oak|red oak|red oak|pine", "red oak|red oak|red oak|pine"),
        ("oak|N/A|#N/A|pine", "oak|pine"),
        ("None|?|NaN|Na", "None|Na"),
        ("A|a|C|C++", "A|a|C|C++"),
        ("1|1E+00|2.0|2", "1|1|2|2"),
        ("+|-|-1|1", "+|-|-1|1"),
    ],
)
def test_spellings_are_merged_and_placeholders_are_no_class(capsys, typed, classes):
    rows = map(",".join, zip(NAMES, typed.split("|"), strict=True))
    Path("set/metadata.csv").write_text("\n".join(["file_name,label", *rows]))
    assert sorted(classes_by_name("set").values()) == sorted(classes.split("|"))
    assert ("Merged" in capsys.readouterr().err) == ("Oak" in typed)


def test_captions_leave_the_classes_to_the_folders():
    Path("set/metadata.csv").write_text(CSV.replace("label", "text"))
    assert classes_by_name("set") == {name: name[:2] for name in NAMES}


def test_a_row_for_another_split_does_not_relabel_a_namesake():
    Path("all.csv").write_text("path,label\n01/0.png,blue\n00/0.png,red\n00/1.png,blue\n")
    assert classes_by_name("set/00", labels="all.csv") == {"0.png": "red", "1.png": "blue"}


@pytest.mark.parametrize(
    ("folders", "classes"),
    [
        ("x/train/a x/train/b x/Test/a", "a b a"),
        ("training_set/a valid/b", "a b"),
        ("seg_train/seg_train/a seg_test/seg_test/b seg_pred/seg_pred", "a b -"),
        ("train/images/a train/images/b val/images/a", "a b a"),
        ("train/a train/b test", "a b -"),
        ("train test", "- -"),
        ("bus train", "bus train"),
        ("trainA trainB testA test_B", "A B A B"),
        ("cats_train cats_test dogs_train", "cats cats dogs"),
        ("train/a train/b .", "a b -"),
        ("bus/red train/red", "bus train"),
        ("a/train a/test b/train", "a a b"),
        ("steam_train/a toy_train/b", "steam_train toy_train"),
    ],
)
def test_split_folders_are_not_classes(folders, classes):
    found = folder_classes([f"{folder}/1.png".removeprefix("./") for folder in folders.split()])
    assert [name or "-" for name in found] == classes.split()
