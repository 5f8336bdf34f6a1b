"""Random numbers that are a pure function of a position in the run."""

import hashlib


def hash_of(*position: int | str) -> int:
    """63 well-mixed bits. Unlike a library's random stream, they are the same in every version."""
    digest = hashlib.blake2b("/".join(map(str, position)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def uniform(*position: int | str) -> float:
    return (hash_of(*position) >> 10) / 2**53
