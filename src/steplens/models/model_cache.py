"""The models that a worker keeps loaded between jobs. In any other process, each load is a new one.

This module does not import torch.
"""

import gc
import logging
import math
import sys
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

_T = TypeVar("_T")
# Models that the next job does not need stay, as long as they take no more than this together.
SPARE_BYTES = 2**29
_SAMPLED_VALUES = 1024
_log = logging.getLogger(__name__)


class RestartNeeded(BaseException):
    """The job needs a new process: vLLM starts only in one, and frees its memory only with it."""


@dataclass(frozen=True)
class _Entry:
    how: Hashable
    model: Any
    state: list[object] | None
    """None for vLLM."""
    size: float


_loaded: dict[str, _Entry] = {}
_is_enabled = _has_run_job = False


def enable() -> None:
    global _is_enabled
    _is_enabled = True


def shared(name: str, how: Hashable, load: Callable[[], _T], *, is_vllm: bool = False) -> _T:
    """The torch module or vLLM server of this name, if it was loaded alike; else `load()`."""
    if name in _loaded and _loaded[name].how == how:
        more = "; vLLM writes to the log of the job that started it" if is_vllm else ""
        _log.info("%s is loaded already%s", name, more)
        # Last, as the most recently used.
        _loaded[name] = _loaded.pop(name)
        kept: _T = _loaded[name].model
        return kept
    if is_vllm and _has_run_job:
        raise RestartNeeded
    _drop([name] if name in _loaded else [])
    _log.info("Loading %s", name)
    model = load()
    if _is_enabled and is_vllm:
        _loaded[name] = _Entry(how, model, None, math.inf)
    elif _is_enabled:
        _loaded[name] = _Entry(how, model, _state(model), sum(t.nbytes for t in _tensors(model)))
    return model


def make_room(needed: Collection[str]) -> None:
    """Before a job that will load these models."""
    spare = [name for name in _loaded if name not in needed]
    large = [name for name in spare if _loaded[name].size > SPARE_BYTES]
    small = [name for name in spare if name not in large]
    while sum(_loaded[name].size for name in small) > SPARE_BYTES:
        large.append(small.pop(0))
    _drop(large)


def drop_changed() -> None:
    """After a job. What it trained, hooked or cast is not handed to the next one."""
    global _has_run_job
    _has_run_job = True
    _drop([name for name, e in _loaded.items() if e.state and e.state != _state(e.model)])
    _free()


def _drop(names: Collection[str]) -> None:
    if any(_loaded[name].state is None for name in names):
        raise RestartNeeded
    for name in names:
        del _loaded[name]
    if names:
        # A worker freezes whatever outlives a job, and so these models too.
        gc.unfreeze()
        _free()


def _free() -> None:
    gc.collect()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()


def _tensors(model: Any) -> list[Any]:
    return [*model.parameters(), *model.buffers()]


def _state(model: Any) -> list[object]:
    """A tensor's version counts its edits, but not those through `.data`, so values are sampled."""
    modules = [
        (type(each), each.training, [*each._forward_hooks], [*each._forward_pre_hooks])
        for each in model.modules()
    ]
    tensors = [
        (
            (each.data_ptr(), each.dtype, each.shape, each.requires_grad),
            each.is_inference() or each._version,
            each.detach().flatten()[:: each.numel() // _SAMPLED_VALUES | 1].float().sum().item(),
        )
        for each in _tensors(model)
    ]
    return [*modules, *tensors]
