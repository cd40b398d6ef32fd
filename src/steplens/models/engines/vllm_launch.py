"""Starting vLLM with our tokenizer, our memory budget and a place for a steering vector."""

import json
import os
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from steplens.config.models import Checkpoint
from steplens.config.runtime import Runtime
from steplens.errors import InputError
from steplens.models.hub import pin, read_config
from steplens.models.loading import has_safetensors
from steplens.models.memory import SEQUENCES_PER_SEARCH

Method = Literal["bias", "hook"]

# Their blocks end by adding `mlp.down_proj`'s output to the residual stream, as it is.
_ENDS_IN_DOWN_PROJ = ("llama", "mistral", "qwen2", "qwen3")
_CPU_CACHE_BYTES = 2**30
_BATCH_TOKENS = 2048


@dataclass(frozen=True)
class Server:
    """A running vLLM."""

    llm: Any
    name: str
    config: dict[str, Any]
    max_length: int
    steering: Method | None
    tokenizer_folder: tempfile.TemporaryDirectory[str]
    """Removed when the server is."""


def launch(
    checkpoint: Checkpoint,
    tokenizer: Any,
    runtime: Runtime,
    cards: Sequence[int],
    *,
    max_length: int,
    steerable: bool,
    share: float,
) -> Server:
    """`cards` are the GPUs that the policy is sharded over; none means vLLM's CPU backend."""
    checkpoint = pin(checkpoint)
    config = read_config(checkpoint)
    steering = _steering_method(config) if steerable else None
    options = engine_options(checkpoint, runtime, cards, steering, share)
    set_environment(runtime, on_gpu=bool(cards))

    import vllm
    from vllm.platforms import current_platform

    if current_platform.is_cpu() == bool(cards):
        raise InputError(
            f"runtime.engine is {runtime.engine} and this job runs on "
            f"{'a GPU' if cards else 'the CPU'}, which the installed vLLM is not built for; "
            "use `runtime: {engine: transformers}`"
        )
    if steering is not None:
        from steplens.models.engines.vllm_worker import worker_options

        options |= worker_options(bias=steering == "bias")
    # vLLM would load DeepSeek's tokenizer as it ships, which loses the blank lines we stop at.
    folder = tempfile.TemporaryDirectory(prefix="steplens-tokenizer-")
    tokenizer.save_pretrained(folder.name)
    # Without a config beside it, vLLM logs errors and retries for some seconds.
    Path(folder.name, "config.json").write_text(json.dumps(config), encoding="utf-8")
    try:
        llm = vllm.LLM(**options, tokenizer=folder.name, max_model_len=max_length)
    except (ValueError, RuntimeError) as error:
        raise InputError(
            f"{checkpoint.name}: vLLM did not start with {max_length} positions: {error}\n"
            "Its own messages are in the job's log. If memory was short, lower `max_tokens`, "
            "raise runtime.gpus or, for a search, set runtime.prm_gpu; if it lacks "
            "this architecture, use `runtime: {engine: transformers}`"
        ) from error
    return Server(llm, checkpoint.name, config, max_length, steering, folder)


def engine_options(
    checkpoint: Checkpoint,
    runtime: Runtime,
    cards: Sequence[int],
    steering: Method | None,
    share: float,
) -> dict[str, Any]:
    """Arguments of `vllm.LLM`."""
    options: dict[str, Any] = {
        "model": checkpoint.name,
        "revision": checkpoint.revision,
        "trust_remote_code": False,
        # Left to itself, vLLM takes Mistral's own files, with another tokenizer than ours.
        "tokenizer_mode": "hf",
        "config_format": "hf",
        "load_format": "safetensors" if has_safetensors(checkpoint) else "hf",
        # The publisher's file could cap the length of every request.
        "generation_config": "vllm",
        "enable_prefix_caching": True,
        "tensor_parallel_size": runtime.gpus,
    }
    if not cards:
        return options | {
            "dtype": "float32" if runtime.dtype == "auto" else runtime.dtype,
            "enforce_eager": True,
            # On the CPU, a seeded request whose prompt is split over two batches crashes vLLM.
            "enable_chunked_prefill": False,
            "kv_cache_memory_bytes": _CPU_CACHE_BYTES,
            # The smallest on the CPU. Each candidate reads its prefix's last partial block again.
            "block_size": 32,
            "distributed_executor_backend": "uni" if runtime.gpus == 1 else "mp",
        }
    if share < runtime.gpu_memory:
        # Beside a PRM, its sampler and graphs take only the memory that `divide` has allowed.
        options["max_num_seqs"] = SEQUENCES_PER_SEARCH * runtime.batch_size
        options["max_num_batched_tokens"] = max(_BATCH_TOKENS, options["max_num_seqs"])
    return options | {
        "dtype": runtime.dtype,
        # Compiled code and CUDA graphs would skip a hook.
        "enforce_eager": steering == "hook",
        "gpu_memory_utilization": share,
        "device_ids": list(cards) if cards[0] else None,
    }


def _steering_method(config: dict[str, Any]) -> Method:
    # Quantised kernels may repack a bias, or decide at load time that there is none.
    fits = config.get("model_type") in _ENDS_IN_DOWN_PROJ and not config.get("quantization_config")
    return "bias" if fits else "hook"


def set_environment(runtime: Runtime, *, on_gpu: bool) -> None:
    """vLLM reads these when it is imported. What the user has set stays."""
    defaults = {
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_LOGGING_STREAM": "ext://sys.stderr",
        # A job never spans machines, so its workers need not listen on the network.
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
        # By now this process has threads, which a fork would leave holding their locks.
        "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
        # That sampler is compiled at start-up, which needs nvcc. Seeded requests never use it.
        "VLLM_USE_FLASHINFER_SAMPLER": "0",
    }
    if not on_gpu:
        # Otherwise every job would bind itself to the same cores.
        defaults["VLLM_CPU_OMP_THREADS_BIND"] = "nobind"
        defaults["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0" if runtime.gpus == 1 else "1"
    for name, value in defaults.items():
        os.environ.setdefault(name, value)
