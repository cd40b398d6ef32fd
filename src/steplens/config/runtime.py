"""Settings that say how work is done. Only `dtype` and `engine` can make a result stale."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from steplens.config.base import Fraction, Settings

Device = Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")]


class Runtime(Settings):
    """Device, precision, engine and batch sizes."""

    device: Device = "auto"
    """`auto` is CUDA where there is one."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """`auto` is bfloat16 on a GPU that has it, else float32."""
    engine: Literal["auto", "transformers", "vllm"] = "auto"
    """`auto` is vLLM on a GPU if it is installed."""
    threads: PositiveInt = 1
    """CPU threads of a job that runs a model."""
    share_models: bool = True
    """Run the jobs that need a model in workers, which keep it loaded for the next job."""
    preload: bool = True
    """Run all other jobs in workers too, which saves each about a second of imports."""
    batch_size: PositiveInt = 32
    """Searches in flight, and sequences per batch of transformers, which halves it to fit."""
    batch_tokens: PositiveInt = 8192
    """Tokens per forward pass when a model reads finished text."""
    cache_tokens: PositiveInt | None = None
    """Tokens of all searches in flight together, which bounds their key-value caches.

    By default as many as fit under vLLM, and otherwise 100,000.
    """
    save_every: PositiveInt = 256
    """Traces that are finished between two saves. A search saves at least every two batches."""
    checkpoint_seconds: PositiveFloat = 600
    """Time between two saves of a training run, and of finished traces."""
    sae_layers: PositiveInt = 8
    """Most layers whose SAEs one job trains. Each pass of the PRM feeds as many of them as fit."""
    requests: PositiveInt = 8
    """Requests that a job has open at once to an endpoint: a policy, judge or segmenter."""
    gpus: PositiveInt = 1
    """GPUs per generating job; vLLM shards the policy over them."""
    prm_gpu: bool = False
    """Give the PRM a GPU of its own in search jobs, instead of sharing the policy's."""
    jobs_per_gpu: PositiveInt | None = None
    """Jobs that share a workstation's GPU. By default 2 if no model has over 0.2B parameters.

    Always 1 with vLLM, `gpus` above 1 or `prm_gpu`.
    """
    gpu_memory: Fraction = 0.9
    """Share of a GPU's memory that a job may fill."""
    allow_network: bool = False
    """Run code that models wrote even on a machine where its network cannot be cut off."""
