"""A NumPy file that holds one picture, among others like it. Nothing is unpickled."""

import posixpath
from typing import IO

import numpy as np

from gantrain.data.labels.values import is_label_column
from gantrain.data.reading.picture import Picture, check_bytes
from gantrain.data.sources.arrays import PICTURE_WORDS, channels_last, is_picture_shape, words
from gantrain.data.sources.base import NOT_A_PICTURE, Unusable
from gantrain.data.text import abbreviate

_MIN_SIDE = 5  # Anything thinner is a list of points or boxes.


def read(file: IO[bytes], name: str) -> Picture:
    check_bytes(file.seek(0, 2))
    file.seek(0)
    loaded = np.load(file, allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        arrays = {} if any(map(is_label_column, words(posixpath.basename(name)))) else {"": loaded}
    else:
        check_bytes(sum(member.file_size for member in loaded.zip.infolist()))
        arrays = dict(loaded)
    pictures = {
        key: picture
        for key, array in arrays.items()
        for shape in [array.shape[1:] if array.shape[:1] == (1,) else array.shape]
        if array.dtype.kind in "buif" and is_picture_shape(shape)
        if min((picture := channels_last(array.reshape(shape))).shape[:2]) >= _MIN_SIDE
    }
    if not pictures:
        raise Unusable(NOT_A_PICTURE)
    keys = [key for key in pictures if len(pictures) == 1 or words(key) & PICTURE_WORDS]
    if len(keys) != 1:
        raise Unusable(f"any of {abbreviate(pictures)} may be the picture. Name it image")
    return Picture.of(pictures[keys[0]])
