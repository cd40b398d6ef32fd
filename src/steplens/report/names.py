"""Short names for scorers that are named after a long column. Tables keep the whole name."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from steplens.core.findings import Evidence, Finding

_LONGEST = 26


def short_names(names: Collection[str]) -> dict[str, str]:
    """For each name, its shortest form that is no form of another name."""
    forms = {name: _forms(name) for name in names}
    every = [form for own in forms.values() for form in set(own)]
    return {
        name: next((form for form in own if every.count(form) == 1), name)
        for name, own in forms.items()
    }


def _forms(name: str) -> list[str]:
    """Such as `gpt…edge`, then `gpt-4o-2024_edge`, for `approvals.gpt-4o-2024_edge`."""
    if len(name) <= _LONGEST:
        return [name]
    leaf = re.split(r"\.(?=[^\W\d])", name)[-1]
    words = list(re.finditer(r"(?<![^\W_])[^\W\d_][^\W_]*", leaf))
    cuts = [f"{leaf[: words[0].end()]}…{leaf[word.start() :]}" for word in words[1:]]
    return [*[form for form in (leaf, *cuts) if len(form) <= _LONGEST][:1], leaf, name]


def with_short_names(findings: Sequence[Finding], names: Collection[str]) -> list[Finding]:
    """A name inside a config key or between quotation marks is left whole."""
    short = {name: form for name, form in short_names(names).items() if form != name}
    if not short:
        return list(findings)
    either = "|".join(map(re.escape, short))
    pattern = re.compile(rf"`({either})`|(?<![\w.'“`-])({either})(?![\w-]|\.\w)")

    def shortened(text: str) -> str:
        return pattern.sub(lambda match: f"`{short[match[1] or match[2]]}`", text)

    def all_shortened(parts: Sequence[Evidence]) -> list[Evidence]:
        return [replace(each, text=shortened(each.text)) for each in parts]

    return [
        replace(
            each,
            text=shortened(each.text),
            evidence=all_shortened(each.evidence),
            details=all_shortened(each.details),
        )
        for each in findings
    ]
