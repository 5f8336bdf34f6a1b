"""Telling a data set's training split from those that it holds out, by the names of folders."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from gantrain.data.sources.suffixes import is_shard

TRAIN, VAL, TEST, ALL = "train", "val", "test", "all"

_SPLIT = re.compile(
    r"(?:(?!train[-_ ]val)(?P<prefix>.+)[-_ ])?"
    r"(?:(?P<train>train(?:ing|[-_ ]?val)?)|(?P<val>val(?:id(?:ation)?)?|dev|eval(?:uation)?)"
    r"|(?P<test>test(?:ing)?|holdout|pred))"
    r"(?:[-_ ]?(?:set|data(?:set)?|split|images?|imgs?|[0-9]*)"
    r"|(?:[-_ ]|(?-i:(?=[A-Z])))(?P<domain>.+))",
    re.IGNORECASE,
)
_MAX_OTHER_FOLDERS = 20  # Among more, train and test are two classes of many.


class Place(NamedTuple):
    split: str = ""  # TRAIN, VAL or TEST; "" outside any
    name: str = ""  # of the split's folder
    path: tuple[str, ...] = ()  # without splits: train/cats is (cats,), and testA is (A,)


def folder_of(name: str) -> str:
    """A shard's name counts as a folder: test-00001-of-00004.parquet lies in test."""
    folder, _, file = name.rpartition("/")
    if is_shard(file) and _SPLIT.fullmatch(stem := re.split(r"[-_][0-9]+[-_.]|\.", file)[0]):
        return posixpath.join(folder, stem)
    return folder


def find_places(names: Iterable[str]) -> dict[str, Place]:
    """The place of each folder that holds one of these files."""
    paths = {
        folder: tuple(filter(None, folder.split("/"))) for folder in set(map(folder_of, names))
    }
    tree: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for path in paths.values():
        for depth, child in enumerate(path):
            tree[path[:depth]].add(child)
    splits = {parent: _splits_among(children) for parent, children in tree.items()}

    def place(path: tuple[str, ...]) -> Place:
        found = Place()
        for depth, name in enumerate(path):
            split = splits[path[:depth]].get(name)
            is_repeat = name == found.name == path[depth - 1]  # as unzipping makes test/test
            is_only = tree[path[:depth]] == {name} and path[: depth + 1] in tree
            if is_repeat or (is_only and name.lower() in (TRAIN, VAL, TEST)):
                continue
            rest = found.path + (split.path if split else (name,))
            found = (split if split and found.split in ("", TRAIN) else found)._replace(path=rest)
        return found

    return {folder: place(path) for folder, path in paths.items()}


def _splits_among(folders: set[str]) -> dict[str, Place]:
    """Splits come in sets. So `train` beside `bus` is a class, as are toy_train and crash_test."""
    places, sets = {}, defaultdict(set)
    for name in folders:
        if match := _SPLIT.fullmatch(name):
            split = next(split for split in (TRAIN, VAL, TEST) if match[split])
            domain = tuple(filter(None, [match["prefix"], match["domain"]]))
            places[name] = Place(split, name, domain)
            sets[domain].add(split)
    is_vocabulary = len(folders) - len(places) > _MAX_OTHER_FOLDERS
    if is_vocabulary or all(len(splits) == 1 for splits in sets.values()):
        return {}
    if any(TRAIN in splits for splits in sets.values()):
        return places
    return {name: place._replace(split="") for name, place in places.items()}
