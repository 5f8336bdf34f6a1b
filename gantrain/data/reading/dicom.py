"""DICOM pictures, in their modality's units, such as Hounsfield's."""

import importlib.util
import re
from typing import IO, Any

import numpy as np

from gantrain.data.reading.deep import Samples
from gantrain.data.reading.picture import Page, Picture, check_bytes, check_size
from gantrain.data.sources.arrays import channels_last
from gantrain.data.sources.base import NOT_A_PICTURE, MissingExtra, Unusable


def read(file: IO[bytes], page: Page) -> Picture:
    if not importlib.util.find_spec("pydicom"):
        raise MissingExtra("dicom")
    import pydicom
    from pydicom import pixels

    check_bytes(file.seek(0, 2))
    file.seek(0)
    if not page.parsed:
        page.parsed["header"] = pydicom.dcmread(file, stop_before_pixels=True)
    dicom, frame = page.parsed["header"], page.number
    if "Rows" not in dicom:
        raise Unusable(NOT_A_PICTURE)  # a report, or an index such as DICOMDIR
    check_bytes(4 * dicom.Rows * dicom.Columns * dicom.SamplesPerPixel)
    check_size(dicom.Columns, dicom.Rows)
    file.seek(0)
    syntax = dicom.file_meta.TransferSyntaxUID
    try:  # From the file, only one frame is read.
        is_whole = not frame or syntax == pydicom.uid.DeflatedExplicitVRLittleEndian
        source: Any = pydicom.dcmread(file) if is_whole else file
        stored = pixels.pixel_array(source, index=frame)
    except RuntimeError:
        raise Unusable(
            f"pydicom cannot decode its {syntax.name}; it may need python-gdcm"
        ) from None
    frames = int(dicom.get("NumberOfFrames") or 1)
    return _interpreted(stored, dicom, _rescale(dicom, frame))._replace(pages=frames)


def _rescale(dicom: Any, frame: int) -> Any:
    """The part of the header that has the slope and intercept. Enhanced files nest it."""
    own = list(dicom.get("PerFrameFunctionalGroupsSequence", ()))[frame : frame + 1]
    for group in [*own, *dicom.get("SharedFunctionalGroupsSequence", ())]:
        if transformations := group.get("PixelValueTransformationSequence"):
            return transformations[0]
    return dicom


def _interpreted(stored: np.ndarray, dicom: Any, rescale: Any) -> Picture:
    from pydicom import pixels

    if dicom.PhotometricInterpretation == "PALETTE COLOR":
        return Picture.of(pixels.apply_color_lut(stored, dicom))
    inverted, stored = dicom.PhotometricInterpretation == "MONOCHROME1", channels_last(stored)
    ends = [dicom.get(name) for name in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    # Writers often give a negative value as an unsigned one.
    padding = np.array([end for end in ends if isinstance(end, int)], int).astype(stored.dtype)
    is_padding = padding.size and (padding.min() <= stored) & (stored <= padding.max())
    line = (rescale.get("RescaleSlope") or 1, rescale.get("RescaleIntercept") or 0)
    if stored.dtype == np.uint8 and line == (1, 0):
        return Picture.of(np.where(is_padding, np.uint8(0), 255 - stored if inverted else stored))
    values = pixels.apply_modality_lut(stored, rescale).astype(np.float32)
    modality = re.sub(r"[^a-z]", "", str(dicom.get("Modality", "")).lower())[:6]
    kind = f"dicom_{modality}".rstrip("_")
    samples = Samples(np.where(is_padding, np.nan, values), kind, inverted=inverted)
    return Picture(samples, (dicom.Columns, dicom.Rows))
