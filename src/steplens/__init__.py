"""Audit process reward models and steer reflection in reasoning models.

The names here are the library; everything else under `steplens.` is internal. Each is imported on
first use, since every job imports this file and most need no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from steplens.api.audit import Audit as Audit
    from steplens.api.audit import audit as audit
    from steplens.api.policy import load_policy as load_policy
    from steplens.api.prm import load_prm as load_prm
    from steplens.api.recipe import Recipe as Recipe
    from steplens.api.recipe import load_recipe as load_recipe
    from steplens.api.results import load_direction as load_direction
    from steplens.api.results import load_tables as load_tables
    from steplens.config.packaged import workflow_folder as workflow_folder
    from steplens.core.activations import read_layer as read_layer
    from steplens.core.activations import read_rows as read_rows
    from steplens.core.cues import cue_from_json as cue_from_json
    from steplens.errors import InputError as InputError
    from steplens.errors import NotEstimable as NotEstimable
    from steplens.interp.sae.model import load_sae as load_sae

_HOMES = {
    "Audit": "api.audit",
    "InputError": "errors",
    "NotEstimable": "errors",
    "Recipe": "api.recipe",
    "audit": "api.audit",
    "cue_from_json": "core.cues",
    "load_direction": "api.results",
    "load_policy": "api.policy",
    "load_prm": "api.prm",
    "load_recipe": "api.recipe",
    "load_sae": "interp.sae.model",
    "load_tables": "api.results",
    "read_layer": "core.activations",
    "read_rows": "core.activations",
    "workflow_folder": "config.packaged",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(_HOMES)
