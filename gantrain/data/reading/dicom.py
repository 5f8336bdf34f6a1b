"""DICOM pictures, in their modality's units, such as Hounsfield's."""

import importlib.util
import re
from typing import IO

import numpy as np

from gantrain.data.reading.deep import Samples
from gantrain.data.reading.picture import Picture, check_bytes
from gantrain.data.sources.arrays import channels_last
from gantrain.data.sources.base import NOT_A_PICTURE, MissingExtra, Unusable


def read(file: IO[bytes]) -> Picture:
    if not importlib.util.find_spec("pydicom"):
        raise MissingExtra("dicom")
    import pydicom
    from pydicom import pixels

    check_bytes(file.seek(0, 2))
    file.seek(0)
    dicom = pydicom.dcmread(file)
    if "Rows" not in dicom:
        raise Unusable(NOT_A_PICTURE)  # a report, or an index such as DICOMDIR
    check_bytes(4 * dicom.Rows * dicom.Columns * dicom.SamplesPerPixel)
    try:
        stored = pixels.pixel_array(dicom, index=0)
    except RuntimeError:
        name = dicom.file_meta.TransferSyntaxUID.name
        raise Unusable(f"pydicom cannot decode its {name}; it may need python-gdcm") from None
    if dicom.PhotometricInterpretation == "PALETTE COLOR":
        return Picture.of(pixels.apply_color_lut(stored, dicom))
    inverted = dicom.PhotometricInterpretation == "MONOCHROME1"
    is_rescaled = (dicom.get("RescaleSlope") or 1, dicom.get("RescaleIntercept") or 0) != (1, 0)
    if stored.dtype == np.uint8 and not is_rescaled:
        return Picture.of(channels_last(stored), inverted=inverted)
    values = pixels.apply_modality_lut(stored, dicom).astype(np.float32)
    if (padding := dicom.get("PixelPaddingValue")) is not None:
        values[stored == padding] = np.nan
    modality = re.sub(r"[^a-z]", "", str(dicom.get("Modality", "")).lower())[:6]
    samples = Samples(channels_last(values), f"dicom_{modality}".rstrip("_"), inverted=inverted)
    return Picture(samples, (dicom.Columns, dicom.Rows))
