"""TIFFs that Pillow lacks or misreads."""

from typing import IO

import numpy as np
from PIL import ExifTags, Image

from gantrain.data.reading.picture import Picture, check_bytes
from gantrain.data.sources.arrays import channels_last
from gantrain.data.sources.base import Unusable

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_Tags = ExifTags.Base


def is_misread(image: Image.Image) -> bool:
    """Pillow opens signed bytes and uncompressed deep colour planes, but reads them wrongly."""
    tags = getattr(image, "tag_v2", {})
    if image.mode == "L" and tags.get(_Tags.SampleFormat) == (2,):
        return True
    is_raw_planar = tags.get(_Tags.PlanarConfiguration) == 2 and tags.get(_Tags.Compression, 1) == 1
    return is_raw_planar and image.mode.startswith("RGB") and tags[_Tags.BitsPerSample][0] > 8


def read(file: IO[bytes]) -> Picture:
    import tifffile

    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        check_bytes(page.nbytes)
        array = page.asarray(maxworkers=1)
        if page.axes == "SYX":
            array = np.moveaxis(array, 0, 2)
        if page.samplesperpixel > 4:
            raise Unusable(f"it has {page.samplesperpixel} channels, and the limit is 4")
        picture = Picture.of(channels_last(array), inverted=page.photometric == 0)
        return picture._replace(orientation=int(page.tags.valueof(_Tags.Orientation.value, 1)))
