"""What a stage declares about itself, in the decorator of its function, and how it is found."""

import importlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from steplens.runner.costs import Cost, Estimator, PlannedJob

_DECLARATION = re.compile(rb'^@Stage\(\s*id="([^"]+)"', re.MULTILINE)
_Run = TypeVar("_Run", bound=Callable[..., None])
_imported: dict[str, tuple["Stage", Callable[..., None]]] = {}


@dataclass(frozen=True)
class Stage:
    """Declares a function as a stage. Those of one module share one digest of their code."""

    id: str
    """Its name in rules, calls and stored results, which must never change. It is stated first."""
    version: int
    """The result version. Raise it when the same call would now give another result."""
    recheck: bool = False
    """A result of an earlier version stands if this one, run while planning, gives the same rows.

    For quick stages before costly ones, whose new version changes only some users' results.
    """
    gpu: bool = False
    """Runs a model."""
    engine: bool = False
    """Samples tokens, so it may run on vLLM and on several GPUs."""
    memory_mb: int | None = None
    """Beside the weights. By default 16,000 with `gpu`, otherwise 8,000."""
    minutes: int | None = None
    """By default 240 with `gpu`, otherwise 60."""
    cost: "Callable[[Estimator, PlannedJob], Cost] | None" = None
    """For `steplens plan`. Without it, a job is taken to leave one small file."""

    def __call__(self, run: _Run) -> _Run:
        _imported[self.id] = self, run
        return run


def all_stages() -> list[str]:
    return sorted(_modules())


def module_name(stage: str) -> str:
    return _modules()[stage]


def facts_of(stage: str) -> Stage:
    """The stage's module imports no torch until it runs."""
    importlib.import_module(module_name(stage))
    return _imported[stage][0]


def run_of(stage: str) -> Callable[..., None]:
    return _imported[facts_of(stage).id][1]


@cache
def _modules() -> dict[str, str]:
    """The module of each id. Files are read, since importing them all is slow."""
    package, places = Path(__file__).parent.parent, dict[str, str]()
    # An editor's hidden files are no modules.
    for file in package.glob("**/stages/**/[a-z]*.py"):
        module = ".".join(file.relative_to(package.parent).with_suffix("").parts)
        for name in _DECLARATION.findall(file.read_bytes()):
            if (stage := name.decode()) in places:
                raise ValueError(f"{module} and {places[stage]} both declare the stage {stage}")
            places[stage] = module
    return places
