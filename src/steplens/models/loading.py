"""Loading weights natively, with no remote code and no silently random tensors."""

import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import torch
import transformers
from safetensors import SafetensorError, safe_open

from steplens.config.models import Checkpoint
from steplens.config.runtime import Runtime
from steplens.errors import InputError
from steplens.models import model_cache
from steplens.models.devices import choose_device, choose_dtype, is_out_of_memory, use_onednn
from steplens.models.hub import find_file, pin, read_config, read_json
from steplens.models.tokenizer import original_config

_T = TypeVar("_T")
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")


def load_causal_lm(checkpoint: Checkpoint, runtime: Runtime) -> Any:
    load = partial(_load, transformers.AutoModelForCausalLM, checkpoint, runtime)
    return load_once(checkpoint, runtime, "language model", load)


def load_once(checkpoint: Checkpoint, runtime: Runtime, kind: str, load: Callable[[], _T]) -> _T:
    """`load()`, unless this worker holds the model from an earlier job."""
    device = choose_device(runtime)
    how = (kind, pin(checkpoint), device, choose_dtype(runtime, device))
    return model_cache.shared(checkpoint.name, how, load)


def load_backbone(checkpoint: Checkpoint, runtime: Runtime) -> Any:
    """The blocks and the final norm, without any head. The caller applies any repair."""
    return _load(transformers.AutoModel, checkpoint, runtime, original_config(pin(checkpoint)))


def load_classifier(checkpoint: Checkpoint, runtime: Runtime) -> Any:
    return _load(transformers.AutoModelForSequenceClassification, checkpoint, runtime)


def has_safetensors(checkpoint: Checkpoint) -> bool:
    """False for `.bin` weights that the study allows; an error for those that it does not."""
    return _weight_files(checkpoint)["*"].endswith(".safetensors")


def read_tensors(checkpoint: Checkpoint, names: Sequence[str]) -> list[torch.Tensor]:
    """Single tensors in float32, such as a head that transformers has no class for."""
    checkpoint = pin(checkpoint)
    files = _weight_files(checkpoint)
    return [_read_tensor(checkpoint, files.get(name, files["*"]), name) for name in names]


def _read_tensor(checkpoint: Checkpoint, shard: str, name: str) -> torch.Tensor:
    path = find_file(checkpoint, shard)
    if path is None:
        raise InputError(f"{checkpoint.name}: {shard} is missing; download the model again")
    with _explained(checkpoint):
        if path.suffix == ".safetensors":
            with safe_open(path, framework="pt") as file:
                tensor = file.get_tensor(name) if name in set(file.keys()) else None
        else:
            tensor = torch.load(path, "cpu", weights_only=True, mmap=True).get(name)
    if tensor is None:
        raise InputError(
            f"{checkpoint.name}: the weights have no tensor {name!r}; "
            "check that `layout` is the one this PRM was published in"
        )
    return tensor.float()


def _weight_files(checkpoint: Checkpoint) -> dict[str, str]:
    """Tensor name to file name; `*` stands for every other tensor."""
    for name in _WEIGHT_FILES if checkpoint.allow_pickle else _WEIGHT_FILES[:1]:
        if index := find_file(checkpoint, f"{name}.index.json"):
            shards = read_json(index).get("weight_map")
            if not shards:
                raise InputError(f"{index}: has no weight_map; restore the file")
            return {**shards, "*": next(iter(shards.values()))}
        if find_file(checkpoint, name):
            return {"*": name}
    if checkpoint.allow_pickle:
        raise InputError(f"{checkpoint.name}: found no weights; download the model again")
    raise InputError(
        f"{checkpoint.name}: found no safetensors weights; if it only has .bin files and you "
        "trust their publisher, set `allow_pickle: true` for this model"
    )


def _load(auto_class: Any, checkpoint: Checkpoint, runtime: Runtime, config: Any = None) -> Any:
    checkpoint = pin(checkpoint)
    device = choose_device(runtime)
    stated = read_config(checkpoint)
    if stated.get("model_type") not in transformers.CONFIG_MAPPING:
        raise InputError(
            f"{checkpoint.name}: transformers {transformers.__version__} does not know the model "
            f"type {stated.get('model_type')!r}, and remote code is never run; update it"
        )
    options: dict[str, Any] = {}
    if (stated.get("quantization_config") or {}).get("quant_method") == "mxfp4":
        # The quantised path downloads its kernels and runs them.
        options["quantization_config"] = transformers.Mxfp4Config(dequantize=True)
    # Otherwise, loading .bin files asks a service on the hub to open a pull request about them.
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
    # Its report lists heads that we read ourselves as unexpected; the rest is checked below.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with _explained(checkpoint):
        config = config or transformers.AutoConfig.from_pretrained(
            checkpoint.name, revision=checkpoint.revision, trust_remote_code=False
        )
        if getattr(config.get_text_config(), "attn_logit_softcapping", None):
            # Some versions choose SDPA for Gemma-2, which drops the cap without a word. A model
            # with eager attention also gets none of our own attention functions.
            options["attn_implementation"] = "eager"
        model, info = auto_class.from_pretrained(
            checkpoint.name,
            config=config,
            revision=checkpoint.revision,
            dtype=choose_dtype(runtime, device),
            use_safetensors=has_safetensors(checkpoint),
            trust_remote_code=False,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            **options,
        )
    if random := sorted({*info["missing_keys"], *(key for key, *_ in info["mismatched_keys"])}):
        raise InputError(
            f"{checkpoint.name}: the weights lack {', '.join(random[:4])} in the shape that "
            "config.json gives, which would be left random; check that this is the right kind of "
            "model and that its files are whole"
        )
    if device.type == "cpu":
        use_onednn(model)
    return model.to(device).eval().requires_grad_(False)


@contextmanager
def _explained(checkpoint: Checkpoint) -> Iterator[None]:
    try:
        yield
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{checkpoint.name}: its .bin files are damaged or hold more than tensors, so they are "
            "not read; use a copy in safetensors"
        ) from error
    except (OSError, RuntimeError, SafetensorError, ValueError) as error:
        if is_out_of_memory(error):
            raise
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{checkpoint.name}: its weights cannot be read ({cause}); check that this is the "
            "right kind of model and that its files are whole"
        ) from error
