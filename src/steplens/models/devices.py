"""Choosing device and precision at run time, using the CPU well, and living within memory."""

import gc
import logging
import math
import os
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import nn

from steplens.config.runtime import Runtime
from steplens.errors import InputError
from steplens.models.driver import refuse_unusable_gpus

_T = TypeVar("_T")
_R = TypeVar("_R")
# Other jobs need main memory too, and a job on a cluster has only what it asked for.
_MAIN_MEMORY_SHARE, _MOST_MAIN_MEMORY = 0.25, 32 * 2**30
# The CPU's allocator, the CUDA driver and cuBLAS each raise a plain RuntimeError.
_NO_MEMORY = ("can't allocate memory", "CUDA error: out of memory", "CUBLAS_STATUS_ALLOC_FAILED")
_log = logging.getLogger(__name__)


def choose_device(runtime: Runtime) -> torch.device:
    refuse_unusable_gpus(runtime)
    if runtime.device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if runtime.device.startswith("cuda") and not torch.cuda.is_available():
        raise InputError(f"runtime.device is {runtime.device}, but torch sees no GPU; use auto")
    return torch.device(runtime.device)


def choose_dtype(runtime: Runtime, device: torch.device) -> torch.dtype:
    if runtime.dtype != "auto":
        dtype: torch.dtype = getattr(torch, runtime.dtype)
        return dtype
    has_bfloat16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if has_bfloat16 else torch.float32


def free_memory(device: torch.device, runtime: Runtime) -> float:
    """Bytes that this job may still take on its device."""
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info(device)
        # What torch holds in reserve is free to us.
        free += torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return free - (1 - runtime.gpu_memory) * total
    return min(_MAIN_MEMORY_SHARE * _installed_memory(), _MOST_MAIN_MEMORY)


def spare_host_memory(device: torch.device) -> float:
    """Bytes of main memory that a job on a GPU may fill. Each of a machine's GPUs may have one."""
    if device.type != "cuda":
        return 0
    # SLURM gives megabytes, and 0 for a whole node.
    granted = int(os.environ.get("SLURM_MEM_PER_NODE") or 0) * 2**20 or math.inf
    return min(_installed_memory() / 8, granted / 2)


def _installed_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or (
        isinstance(error, RuntimeError) and any(text in str(error) for text in _NO_MEMORY)
    )


def has_kernels(device: torch.device) -> bool:
    """Whether to try our Triton kernels. Triton's interpreter runs them on a CPU, for tests."""
    can_run = device.type == "cuda" or os.environ.get("TRITON_INTERPRET") == "1"
    return can_run and os.environ.get("STEPLENS_KERNELS") != "0"


def passes_self_check(name: str, error: Callable[[], float], tolerance: float) -> bool:
    """Whether a fast path runs here, with a relative `error` against the plain one in bounds."""
    try:
        found = error()
    except Exception as failure:  # Triton, its C compiler and the driver each have their own.
        if is_out_of_memory(failure):
            raise
        fault = f"{type(failure).__name__}: {' '.join(str(failure).split())[:300]}"
    else:
        _log.debug("%s is within %.2g of the plain path", name, found)
        if found <= tolerance:
            return True
        fault = f"it is off by {found:.2g}, and may be by {tolerance:g}"
    _log.warning("Not using %s, which failed its self-check (%s); this is slower", name, fault)
    return False


def hook_count(model: nn.Module) -> int:
    return sum(len(each._forward_hooks) + len(each._forward_pre_hooks) for each in model.modules())


def relative_error(found: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    return (found.float() - expected.float()).norm() / expected.float().norm()


class Batcher:
    """Runs work in batches under a budget, which is halved whenever memory runs out."""

    def __init__(self, budget: int, release: Callable[[], None] = lambda: None) -> None:
        self.budget = budget
        self._release = release

    def map(
        self,
        compute: Callable[[Sequence[_T]], Sequence[_R]],
        items: Sequence[_T],
        cost: Callable[[_T], int] = lambda _: 1,
    ) -> list[_R]:
        """Results in the order of `items`. A batch is padded, so all cost as much as its first."""
        order = sorted(range(len(items)), key=lambda index: -cost(items[index]))
        results: dict[int, _R] = {}
        failed_alone = None
        while len(results) < len(items):
            done = len(results)
            each = max(1, cost(items[order[done]]))
            batch = order[done : done + max(1, self.budget // each)]
            try:
                results.update(zip(batch, compute([items[i] for i in batch]), strict=True))
                continue
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error) or failed_alone == done:
                    raise
            # Outside the handler, whose traceback would keep the failed batch's tensors alive.
            self.halve(len(batch), each)
            # Releasing the caches of other sequences may yet make room for one.
            failed_alone = done if len(batch) == 1 else None
        return [results[index] for index in range(len(items))]

    def halve(self, count: int, each: int = 1) -> None:
        """Memory has run out with `count` sequences that cost `each`."""
        self.budget = max(1, count // 2) * each
        _log.warning("Out of memory with %d sequences; halving the batch", count)
        self._release()
        gc.collect()
        torch.cuda.empty_cache()


# oneDNN compiles a kernel for each shape, which small layers never earn back.
MIN_WEIGHTS = 2**16
# torch multiplies float32 matrices with MKL, which leaves AVX-512 unused on AMD processors.
HAS_ONEDNN = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)


def linear(
    input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None
) -> torch.Tensor:
    """`torch.nn.functional.linear`, through oneDNN where that is faster."""
    pays = HAS_ONEDNN and weight.numel() >= MIN_WEIGHTS and input.numel() > 0
    if not pays or torch.is_grad_enabled() or input.dtype != torch.float32 or not input.is_cpu:
        return nn.functional.linear(input, weight, bias)
    output: torch.Tensor = torch.ops.mkldnn._linear_pointwise(input, weight, bias, "none", [], "")
    return output


class _OneDnnLinear(nn.Linear):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return linear(input, self.weight, self.bias)


def use_onednn(model: nn.Module) -> None:
    if HAS_ONEDNN:
        for module in model.modules():
            if type(module) is nn.Linear and module.weight.numel() >= MIN_WEIGHTS:
                module.__class__ = _OneDnnLinear
