"""What an import chose and what it could not use."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

_LISTED = 20
_PARTICULARS = re.compile(r"""(?<=line |.row )\d+|(?<=: )['"].*|(?<=gold )'.*'""")


class Unusable(NamedTuple):
    place: str
    reason: str


class RowError(Exception):
    """One row cannot be used. The message is the reason; the other rows are still read."""


@dataclass
class ImportReport:
    """Filled while a reader's iterator is consumed."""

    origin: dict[str, str] = field(default_factory=dict)
    """`source`, with its `sha256` or its hub `revision`."""
    columns: dict[str, str] = field(default_factory=dict)
    """Role to column name."""
    used: int = 0
    unusable: list[Unusable] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    """How often each repair or filter applied."""
    caveats: list[str] = field(default_factory=list)
    """What has to be known to read a number that rests on this file."""
    shifts: dict[str, float] = field(default_factory=dict)
    """For some of the caveats, the share of responses whose grades they put in doubt."""
    _warned: Counter[str] = field(default_factory=Counter)

    def warn(self, what: str) -> None:
        """Count a case for a caveat, whose text follows the count."""
        self._warned[what] += 1

    def cases(self) -> int:
        """The number of repairs and warnings so far."""
        return self.counts.total() + self._warned.total()

    def extend(self, other: "ImportReport") -> None:
        """Add what another reading of the same source found."""
        self.origin |= other.origin
        self.columns |= other.columns
        self.used += other.used
        self.unusable += other.unusable
        self.notes += other.notes
        self.counts.update(other.counts)
        self.caveats += other.caveats
        self.shifts |= other.shifts
        self._warned.update(other._warned)

    @contextmanager
    def muted(self) -> Iterator[None]:
        """For a look ahead, whose cases would otherwise be counted twice."""
        before = self.counts.copy(), self._warned.copy(), self.unusable.copy()
        yield
        self.counts, self._warned, self.unusable = before

    def all_caveats(self) -> list[str]:
        """For `doctor` and the report: the unusable rows by reason, and the other caveats."""
        reasons = Counter(_PARTICULARS.sub("…", reason) for _, reason in self.unusable)
        if not reasons:
            return self._caveats()
        listed = "; ".join(f"{count}: {reason}" for reason, count in reasons.most_common(3))
        dropped = f"{reasons.total()} of {self.used + reasons.total()} records are not used"
        return [f"{dropped} ({listed}{'; …' if len(reasons) > 3 else ''})", *self._caveats()]

    def reject(self, place: str, reason: object) -> None:
        self.unusable.append(Unusable(place, str(reason)))

    def chosen(self) -> str:
        return ", ".join(f"{role}={column!r}" for role, column in self.columns.items())

    def summary(self, listed: int | None = _LISTED) -> str:
        """A few lines for a person, with the first `listed` unusable rows."""
        name = self.origin.get("source", "input")
        lines = [f"{name}: {self.used} used, {len(self.unusable)} not used"]
        if self.columns:
            lines.append(f"columns: {self.chosen()}")
        lines += self._all_notes()
        shown = self.unusable[:listed]
        lines += [f"not used: {place}: {reason}" for place, reason in shown]
        if len(shown) < len(self.unusable):
            lines.append(f"not used: {len(self.unusable) - len(shown)} more")
        return "\n  ".join(lines)

    def as_dict(self) -> dict[str, Any]:
        """For provenance. Unusable rows are grouped by reason, which keeps it small."""
        places: dict[str, list[str]] = {}
        for place, reason in self.unusable:
            places.setdefault(reason, []).append(place)
        return {
            "origin": dict(self.origin),
            "columns": dict(self.columns),
            "used": self.used,
            "not_used": len(self.unusable),
            "unusable": places,
            "notes": self._all_notes(),
            "caveats": self.all_caveats(),
        }

    def _all_notes(self) -> list[str]:
        counted = (f"{what}: {count}" for what, count in self.counts.items())
        return [*self.notes, *counted, *self._caveats()]

    def _caveats(self) -> list[str]:
        return [*self.caveats, *(f"{count} {what}" for what, count in self._warned.items())]
