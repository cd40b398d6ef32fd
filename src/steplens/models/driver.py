"""The GPUs that the driver lists, and whether torch can use them. Listing imports no torch."""

import math
import os
import re
import subprocess
from functools import cache
from importlib.util import find_spec
from itertools import takewhile

from steplens.config.runtime import Runtime
from steplens.errors import InputError

VISIBLE = "CUDA_VISIBLE_DEVICES"
_OLDEST_DRIVER = {"12": 525, "13": 580}


def visible_gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them."""
    count = sum(line.startswith("GPU ") for line in _nvidia_smi("--list-gpus"))
    installed = [str(index) for index in range(count)]
    if VISIBLE not in os.environ:
        return installed
    # Like CUDA, stop at the first entry that names no device, such as -1.
    named = (name.strip() for name in os.environ[VISIBLE].split(",")) if count else ()
    return list(takewhile(lambda n: n in installed or n.startswith(("GPU-", "MIG-")), named))


@cache
def has_bfloat16() -> bool:
    """Cards since the A100 have it. A driver that does not say is taken to have such a card."""
    return not any(
        re.match(r"[1-7]\.", line)
        for line in _nvidia_smi("--query-gpu=compute_cap", "--format=csv,noheader")
    )


@cache
def largest_gpu_bytes() -> float:
    """The memory of this machine's largest card, or infinity if the driver does not say."""
    sizes = _nvidia_smi("--query-gpu=memory.total", "--format=csv,noheader,nounits")
    return max((int(size) * 2**20 for size in sizes if size.isdecimal()), default=math.inf)


def vllm_installed() -> bool:
    # Any folder named vllm has a spec, but no origin.
    spec = find_spec("vllm")
    return spec is not None and spec.origin is not None


def refuse_unusable_gpus(runtime: Runtime) -> None:
    """Work that is meant for a GPU would otherwise run on the CPU, a hundred times as slowly."""
    import torch

    if runtime.device in ("cpu", "mps") or not visible_gpus() or torch.cuda.is_available():
        return
    if cuda := torch.version.cuda:
        driver = _nvidia_smi("--query-gpu=driver_version", "--format=csv,noheader") or ["unknown"]
        oldest = _OLDEST_DRIVER.get(cuda.partition(".")[0])
        needs = f", which needs NVIDIA driver {oldest} or newer" if oldest else ""
        fault = (
            f"it is built for CUDA {cuda}{needs}, and this machine's driver is {driver[0]}. Update "
            "the driver, or install a torch that is built for it"
        )
    else:
        fault = "it is built without CUDA. Install a CUDA build that suits your NVIDIA driver"
    raise InputError(
        f"nvidia-smi lists a GPU, but torch {torch.__version__} cannot use it: {fault} "
        "(pytorch.org/get-started). To run on the CPU instead, set `runtime: {device: cpu}`"
    )


def _nvidia_smi(*options: str) -> list[str]:
    try:
        return subprocess.run(
            ["nvidia-smi", *options], capture_output=True, text=True, check=True, timeout=60
        ).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return []
