"""Result versions: which code is known to give the results of which version of a stage.

`versions.json` holds the digest of each stage's code as it was when its version was last
decided. `make versions` writes that file, and a test fails while it is out of date.
"""

import json
import sys
from functools import cache
from pathlib import Path
from typing import Any

from steplens.runner.code import code_digest
from steplens.runner.stage import all_stages, facts_of, module_name

FILE = Path(__file__).with_name("versions.json")


@cache
def decided() -> dict[str, Any]:
    return dict(json.loads(FILE.read_bytes()))


@cache
def version_of(stage: str) -> str:
    """The result version, followed by a digest of the code if someone has edited that."""
    version, code = facts_of(stage).version, code_digest(module_name(stage))
    return (
        str(version) if decided()["stages"].get(stage) == [version, code] else f"{version}+{code}"
    )


def undecided() -> list[str]:
    return [stage for stage in all_stages() if not version_of(stage).isdecimal()]


def _decide(unchanged: list[str]) -> None:
    """Each stage whose code changed has a higher version now, or is named as `unchanged`."""
    from steplens.runner.calls import later_defaults

    before = decided()["stages"]
    same = [s for s in undecided() if s in before and facts_of(s).version <= before[s][0]]
    if missing := [stage for stage in same if stage not in unchanged]:
        sys.exit(
            "The code of these stages has changed. Raise `version` in each that can now give "
            "another result, and name the others:\n"
            f'  make versions UNCHANGED="{" ".join(missing)}"'
        )
    stages = {s: [facts_of(s).version, code_digest(module_name(s))] for s in all_stages()}
    # A setting keeps the first default that it had, by which older calls are completed.
    defaults = later_defaults(all_stages()) | decided()["defaults"]
    sections = (
        f'"{name}": {{\n' + ",\n".join(f'  "{k}": {json.dumps(rows[k])}' for k in sorted(rows))
        for name, rows in {"stages": stages, "defaults": defaults}.items()
    )
    FILE.write_text("{" + "\n},\n".join(sections) + "\n}}\n", encoding="utf-8")


if __name__ == "__main__":
    _decide(sys.argv[1:])
