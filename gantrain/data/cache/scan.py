"""What a source holds, and which of its items are to be decoded."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from gantrain.config.size import Size
from gantrain.data.cache.store import (
    RECORD,
    PixelReader,
)
from gantrain.data.labels.splits import ALL, TRAIN, find_places, folder_of
from gantrain.data.reading.sheets import count_cells
from gantrain.data.sources import suffixes
from gantrain.data.sources.base import (
    Entry,
    Source,
    Unusable,
    check_count,
)
from gantrain.errors import setting


@dataclass
class Scan:
    source: Source
    split: str  # the one that was read
    pictures: list[Entry] = field(default_factory=list)
    records: np.ndarray = field(default_factory=lambda: np.zeros(0, RECORD))  # one a picture
    reader: PixelReader = field(default_factory=lambda: PixelReader(None))
    other_files: list[Entry] = field(default_factory=list)
    failures: list[tuple[Entry, Exception]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # from listing
    uneven_sheets: list[str] = field(default_factory=list)  # with a remainder after --cut
    empty_cells: int = 0
    left_out: list[str] = field(default_factory=list)  # the pictures of other splits
    other_splits: Counter[str] = field(default_factory=Counter)  # their items, by folder
    shards: dict[str, str] = field(default_factory=dict)  # the split to read of each, by name

    def select(self, entries: list[Entry]) -> list[Entry]:
        """Those to decode. The others are kept account of."""
        places, selected = find_places(entry.name for entry in entries), []
        for entry in entries:
            place = places[folder_of(entry.name)]
            is_wanted = self.split in (ALL, place.split or TRAIN)
            if suffixes.is_shard(entry.name) and (is_wanted or not place.split):
                self.shards[entry.name] = ALL if place.split else self.split
            if is_wanted:
                selected.append(entry)
                continue
            if entry.name.lower().endswith(suffixes.PICTURES + suffixes.ARRAYS):
                self.left_out.append(entry.name)
            if place.split:
                self.other_splits[place.name] += 1
            else:
                self.other_files.append(entry)  # A table may serve all splits.
        arrays = {entry for entry in selected if entry.name.lower().endswith(suffixes.ARRAYS)}
        pictures = sum(entry.name.lower().endswith(suffixes.PICTURES) for entry in selected)
        if pictures <= suffixes.MAX_ILLUSTRATIONS and len(arrays) > 2 * pictures:
            return selected
        self.other_files += sorted(arrays)  # Beside pictures, these hold depth, points or features.
        return [entry for entry in selected if entry not in arrays]

    def pages(self) -> list[Entry]:
        check_count(self.records["pages"].sum(), self.source.path)
        stacks = zip(self.pictures, self.records["pages"].tolist(), strict=True)
        return [entry._replace(page=page) for entry, count in stacks for page in range(count)]

    def cells(self, cell: Size) -> list[Entry]:
        sizes = self.records[["width", "height"]].tolist()
        check_count(
            sum(count_cells(size, cell) for size in sizes),
            f"With {setting('cut')}, {self.source.path}",
        )
        cells = []
        for entry, (width, height) in zip(self.pictures, sizes, strict=True):
            count = count_cells((width, height), cell)
            cells += [entry._replace(cell=index) for index in range(count)]
            if not count:
                problem = Unusable(f"at {width}x{height}, it is smaller than one cell")
                self.failures.append((entry, problem))
            elif width % cell.width or height % cell.height:
                self.uneven_sheets.append(f"{entry.name} ({width}x{height})")
        return cells
