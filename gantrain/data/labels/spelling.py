"""Class names as people type them: one class in several spellings, and words for "no class"."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

# "None" and "Na" may well be classes.
_PLACEHOLDER = re.compile(r"NA|(?i:#?n/a|n\.a\.?|<na>|nan|null|\\n|#[a-z/0]+[!?])|--+|\?\?+")


def spelling_key(name: str) -> str:
    """The same for "Red oak.", "red_oak" and "RED-OAK", but not for A and a, or C and C++."""
    key = re.sub(r"(?<=[^\W\d_])[\s_-]+(?=[^\W_])", " ", name.strip().rstrip(".,;").strip())
    if key.isdecimal():  # as typed in full width
        return unicodedata.normalize("NFKC", key)
    return key.casefold() if len(key) > 1 else key or name


def placeholders(labels: Collection[str]) -> set[str]:
    """Those that stand for an empty cell."""
    found = set(filter(_PLACEHOLDER.fullmatch, labels))
    has_symbols = any(len(label) == 1 and not label.isalnum() for label in {*labels} - {"-", "?"})
    return found if has_symbols else found | {"-", "?"}


def merges(labels: Sequence[str], known: Collection[str]) -> dict[str, str]:
    """For each rarer spelling, the usual one. A model's `known` classes stay as they are."""
    counts, groups = Counter(labels), defaultdict(list)
    names = sorted({*counts, *known}, key=str.swapcase)
    for name in sorted(names, key=lambda name: (name not in known, -counts[name], len(name))):
        groups[spelling_key(name)].append(name)
    return {name: usual for usual, *rest in groups.values() for name in rest if name not in known}
