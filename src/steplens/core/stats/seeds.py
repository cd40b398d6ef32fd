"""Seeds and held-out parts, hashed from their purpose so that no order of work matters."""

import hashlib
import json
from collections.abc import Iterable


def derive_seed(seed: int, *purpose: str | int | float) -> int:
    """A 62-bit seed. Hashing keeps neighbouring seeds from sharing random streams."""
    digest = hashlib.blake2b(json.dumps([seed, *purpose]).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 2


def derive_fraction(seed: int, *purpose: str | int | float) -> float:
    """A number in [0, 1) that is fixed by its purpose."""
    return (derive_seed(seed, *purpose) >> 9) / 2**53


def hold_out(keys: Iterable[str], share: float, seed: int, limit: int | None = None) -> set[str]:
    """A share of the distinct keys, whatever their order. Two or more leave some on each side."""
    ranked = sorted(set(keys), key=lambda key: derive_seed(seed, key))
    count = min(max(1, round(share * len(ranked))), len(ranked) - 1)
    return set(ranked[:count][:limit])
