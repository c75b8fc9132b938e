"""Selection of the ECG lead among the named signals or columns of a file."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# In order of preference. Each must match a whole word of the name.
_LEAD_PATTERNS = ["ml ?ii|ml2", "ii|lead ?(ii|2)", r"e[ck]g\d*", r"(ml)?i{1,3}|av[rlf]|v\d"]
_NON_LEAD_NAME = re.compile("status|quality|flag|marker|event|label|resp|pleth|eeg|emg|eog", re.I)


class Recording(NamedTuple):
    """One lead of a recording."""

    signal: np.ndarray
    fs: float
    lead: str


def rank_leads(names: list[str], candidates: Sequence[int]) -> list[int]:
    """Return the indices in `candidates` that have an ECG lead's name, in order of preference."""
    patterns = [re.compile(rf"(^|[\W_])({lead})($|[\W_])", re.I) for lead in _LEAD_PATTERNS]
    candidates = [i for i in candidates if not _NON_LEAD_NAME.search(names[i])]
    matches = (i for pattern in patterns for i in candidates if pattern.search(names[i]))
    return list(dict.fromkeys(matches))


def select_lead(
    names: list[str], lead: str | None, candidates: Sequence[int], fallback: Sequence[int]
) -> int:
    """Return the index of `lead`. For None, return the best candidate or else the only fallback."""
    if lead is None:
        matches = rank_leads(names, candidates)[:1] or fallback
    else:
        matches = [i for i, name in enumerate(names) if name.lower() == str(lead).lower()]
        matches = matches[:1] or [i for i in range(len(names)) if str(i + 1) == str(lead)]
    if len(matches) != 1:
        problem = "cannot identify the ECG lead" if lead is None else f"no lead is {lead!r}"
        choices = ", ".join(repr(name or str(i + 1)) for i, name in enumerate(names[:20]))
        raise ValueError(f"{problem}. Choose with --lead among {choices}.")
    return matches[0]
