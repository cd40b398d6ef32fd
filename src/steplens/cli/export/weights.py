"""Writing a steering vector, or a fine-tuned PRM's tensors, into a published checkpoint.

Weights are rewritten shard by shard, so that the model need not fit in memory. Adding a vector to a
block's output at every position equals a bias on its `mlp.down_proj`. Stock Llama can have that
bias, and Qwen2 and Mistral are Llamas whose other biases are zero.
"""

import json
import pickle
import shutil
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file

from steplens.cli.export.results import NOTICES, published
from steplens.config.models import Checkpoint
from steplens.core.formats import Provenance, corrupt
from steplens.errors import InputError
from steplens.models.engines.base import SteeringVector
from steplens.models.hub import ORIGINAL_CONFIG, find_file, pin, read_config, read_json
from steplens.models.loading import read_tensors
from steplens.models.scorers import repairs
from steplens.models.tokenizer import encode_text, load_tokenizer, token_id

Tensors = dict[str, torch.Tensor]

_SINGLE = "model.safetensors"
_FITTING = ("llama", "mistral", "qwen2")
_COPIED = ("generation_config.json", *NOTICES)
# Where config.json leaves these out, Llama's defaults are not the original's.
_DEFAULTED = (
    "vocab_size",
    "hidden_size",
    "intermediate_size",
    "num_key_value_heads",
    "max_position_embeddings",
    "rms_norm_eps",
    "bos_token_id",
    "eos_token_id",
)
_DROPPED = ("auto_map", "sliding_window", "use_sliding_window", "max_window_layers", "layer_types")
_EMBEDDINGS, _UNEMBEDDING = "model.embed_tokens.weight", "lm_head.weight"


def find_shards(checkpoint: Checkpoint) -> dict[str, Path]:
    """The weight files, by their names in safetensors. Empty if there are none."""
    files = {
        Path(name).stem.removeprefix("pytorch_"): repairs.required_file(checkpoint, name)
        for name in repairs.weight_files(checkpoint)
        if not name.endswith(".index.json")
    }
    return {f"{stem}.safetensors": file for stem, file in files.items()}


def rewrite_shards(
    shards: Mapping[str, Path], folder: Path, edit: Callable[[Tensors], None]
) -> None:
    """`edit` changes one shard's tensors in place. `folder` must hold its config.json."""
    places: dict[str, str] = {}
    size = 0
    for shard, path in shards.items():
        tensors = read_shard(path)
        edit(tensors)
        save_file(tensors, folder / shard, {"format": "pt"})
        # safetensors writes files that only their owner can read, and a server may be another user.
        shutil.copymode(folder / "config.json", folder / shard)
        places |= dict.fromkeys(tensors, shard)
        size += sum(tensor.nbytes for tensor in tensors.values())
    if list(shards) != [_SINGLE]:
        index = {"metadata": {"total_size": size}, "weight_map": places}
        write_json(folder / f"{_SINGLE}.index.json", index)


def read_shard(path: Path) -> Tensors:
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        # Tied tensors share their memory, which safetensors refuses.
        pickled = torch.load(path, "cpu", weights_only=True, mmap=True)
        return {name: tensor.contiguous().clone() for name, tensor in pickled.items()}
    except (SafetensorError, pickle.UnpicklingError, RuntimeError) as error:
        raise corrupt(path, error) from error


def write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def bake(
    checkpoint: Checkpoint, shift: SteeringVector, folder: Path, template: str | None = None
) -> None:
    """Write a Llama checkpoint that computes what the original does under `shift`.

    `template` is a chat template that the study used in place of the model's own.
    """
    checkpoint = pin(checkpoint)
    config = _llama_config(checkpoint)
    write_json(folder / "config.json", config)
    _write_weights(checkpoint, shift, folder, attention_bias=config["attention_bias"])
    tokenizer = load_tokenizer(checkpoint)
    tokenizer.chat_template = template or tokenizer.chat_template
    tokenizer.save_pretrained(folder)
    # The generic class takes tokenizer.json as it is; Llama's would replace its rules.
    file = folder / "tokenizer_config.json"
    write_json(file, read_json(file) | {"tokenizer_class": "PreTrainedTokenizerFast"})
    for name in _COPIED:
        if path := find_file(checkpoint, name):
            shutil.copyfile(path, folder / name)


def _llama_config(checkpoint: Checkpoint) -> dict[str, Any]:
    """Edited as JSON, so that it stays readable by the versions that read the original."""
    config = read_config(checkpoint)
    family = config.get("model_type")
    if family not in _FITTING:
        raise _unfit(checkpoint, f"its architecture is {family}, not one of {', '.join(_FITTING)}")
    if config.get("quantization_config"):
        raise _unfit(checkpoint, "it is quantised")
    whole = transformers.CONFIG_MAPPING[family].from_dict(json.loads(json.dumps(config)))
    window = None if family == "llama" else whole.sliding_window
    if window and window < whole.max_position_embeddings:
        raise _unfit(checkpoint, f"it is a {family} with sliding-window attention")
    return {
        **{key: getattr(whole, key) for key in _DEFAULTED},
        **{key: value for key, value in config.items() if key not in _DROPPED},
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "attention_bias": family == "qwen2" or (family == "llama" and whole.attention_bias),
        "mlp_bias": True,
    }


def _write_weights(
    checkpoint: Checkpoint, shift: SteeringVector, folder: Path, *, attention_bias: bool
) -> None:
    shards = find_shards(checkpoint.model_copy(update={"allow_pickle": False}))
    if not shards:
        raise _unfit(checkpoint, "it has no safetensors weights")
    target = f"model.layers.{shift.layer}.mlp.down_proj.bias"
    present: set[str] = set()
    for path in shards.values():
        try:
            with safe_open(path, framework="pt") as file:
                present |= set(file.keys())
        except SafetensorError as error:
            raise corrupt(path, error) from error
    if target.replace(".bias", ".weight") not in present:
        raise _unfit(checkpoint, f"its weights have no {target.removesuffix('.bias')}")

    def edit(tensors: Tensors) -> None:
        for name, weight in list(tensors.items()):
            bias = name.removesuffix(".weight") + ".bias"
            biased = name.endswith("_proj.weight") and (".mlp." in name or attention_bias)
            if biased and bias not in present:
                tensors[bias] = weight.new_zeros(len(weight))
        if target in tensors:
            tensors[target] = (tensors[target].float() + shift.vector).to(tensors[target].dtype)
            if not torch.isfinite(tensors[target]).all():
                raise InputError("the steering vector is not finite; lower --beta")

    rewrite_shards(shards, folder, edit)


def _unfit(checkpoint: Checkpoint, cause: str) -> InputError:
    return InputError(
        f"{checkpoint.name}: cannot become a plain steered checkpoint, since {cause}; use "
        "`steplens export direction` and steer with `policy.steer`"
    )


def merge(repaired: Checkpoint, layout: str, folder: Path, provenance: Provenance) -> float:
    """Write the PRM with no tuned tensors beside its weights; any other repair stays beside them.

    Returns what must be added to its logits to get the repaired PRM's: repairs of format 1 tuned a
    bias, for which a language model's head has no place. Tuned tensors stay float32, since small
    updates vanish in less.
    """
    repair, config = repairs.read_repair(repaired), read_config(repaired)
    tuned: Tensors = {}
    for name in repair.tuned:
        tuned |= read_shard(repairs.required_file(repaired, name))
    head = {
        key.removeprefix("head."): tuned.pop(key) for key in [*tuned] if key.startswith("head.")
    }
    offset, beside = 0.0, None
    if layout == "qwen":
        tuned |= {f"score.0.{part}": head[f"0.{part}"] for part in ("weight", "bias")}
        tuned |= _two_classes(repaired, "score.2", head["2.weight"], head["2.bias"])
    elif layout == "trl":
        tuned |= _two_classes(repaired, "score", head["weight"], head["bias"])
    elif layout == "skywork":
        tuned |= {f"v_head.summary.{part}": tensor for part, tensor in head.items()}
    else:
        beside = _EMBEDDINGS if config.get("tie_word_embeddings") else _UNEMBEDDING
        unembedding = _label_rows(repaired, layout, beside, head["weight"])
        # If the two stayed tied, the label's new row would also change how the label is read.
        offset, config["tie_word_embeddings"] = head["bias"].item(), False

    def edit(tensors: Tensors) -> None:
        for name in tensors:
            # A bare backbone's files lack the prefix.
            tensors[name] = tuned.pop(name if name in tuned else f"model.{name}", tensors[name])
        if beside in tensors:
            tensors[_UNEMBEDDING] = unembedding
        elif beside:
            tensors.pop(_UNEMBEDDING, None)

    shards = find_shards(repaired)
    merged = {*repair.tuned, *(path.name for path in shards.values())}
    merged |= {"repair.json", ORIGINAL_CONFIG}
    for file in Path(repaired.name).glob("[!.]*"):
        if file.name not in merged and not file.name.endswith(".index.json"):
            shutil.copyfile(file, folder / file.name)
    # transformers loads in the precision that the config states, which would round the updates.
    config.pop("torch_dtype", None)
    write_json(folder / "config.json", config | {"dtype": "float32"})
    rewrite_shards(shards, folder, edit)
    if tuned:
        raise InputError(
            f"{repaired.name}: its weights have no {min(tuned)}, which was fine-tuned; delete "
            "this folder and run the study again"
        )
    if (rest := replace(repair, tuned=())) != repairs.Repair():
        repairs.write_repair(folder, rest, published(provenance))
    return offset


def _two_classes(
    checkpoint: Checkpoint, module: str, weight: torch.Tensor, bias: torch.Tensor
) -> Tensors:
    """Only the difference of the two logits was trained, so that of `wrong` stays."""
    names = [f"{module}.weight", f"{module}.bias"]
    changes = zip(names, read_tensors(checkpoint, names), (weight, bias), strict=True)
    return {name: torch.cat([old[:1], old[:1] + odds]) for name, old, odds in changes}


def _label_rows(checkpoint: Checkpoint, layout: str, name: str, odds: torch.Tensor) -> torch.Tensor:
    """The same for a PRM that answers with the token - or +."""
    tokenizer = load_tokenizer(checkpoint)
    if layout == "math_shepherd":
        bad, good = (token_id(tokenizer, f"▁{sign}") for sign in "-+")
    else:
        bad, good = (encode_text(tokenizer, sign)[-1] for sign in "-+")
    rows = read_tensors(checkpoint, [name])[0].clone()
    rows[good] = rows[bad] + odds[0]
    return rows
