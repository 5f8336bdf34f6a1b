"""What a file's name suggests. A picture is still told by its content, whatever its name."""

PICTURES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".heic", ".heif"),
    *(".tif", ".tiff", ".bmp", ".gif", ".jp2", ".dcm", ".tga", ".dds"),
)
ARRAYS = (".npy", ".npz")
RAW = (
    *(".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".sr2", ".srf", ".raf", ".orf"),
    *(".rw2", ".rwl", ".pef", ".srw", ".3fr", ".fff", ".iiq", ".erf", ".dcr", ".kdc", ".x3f"),
)
UNREAD = (
    *(".psd", ".psb", ".xcf", ".kra", ".ora", ".ase", ".aseprite", ".svg", ".eps", ".ico", ".icns"),
    *(".exr", ".hdr", ".jxl", ".jxr", ".ktx", ".ktx2", ".pcx", ".sgi", ".dpx", ".fits", ".nii"),
)
# Up to this many pictures among more shards' items or arrays only illustrate them.
MAX_ILLUSTRATIONS = 16


def is_shard(name: str) -> bool:
    """A Parquet file or a numbered tar, as the Hub and WebDataset divide a data set."""
    name = name.lower()
    if name.endswith((".tar", ".tar.gz", ".tgz")):
        return name.removesuffix(".gz")[-5:-4].isdecimal()
    return name.endswith(".parquet") and not name.endswith("metadata.parquet")
