"""Runs `benchmarks.gpu`, and writes the rates that `steplens plan --rates` reads."""

import gc
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch

from benchmarks.gpu import language_models, sae, search
from benchmarks.gpu.language_models import DECODING, READING
from benchmarks.gpu.shapes import DEVICE, SHAPES, SHRUNK
from benchmarks.sides import RESULTS, Figure

NEEDS: list[Path] = []
RATES = RESULTS / "rates.json"


def measure() -> Iterator[Figure]:
    device, values = language_models.device_name(), {}
    on = f"{device}, shrunk" if SHAPES is SHRUNK else device
    parts = {
        "SAE": sae.measure,
        "PRM": language_models.prm,
        "policy": language_models.policy,
        "search": search.measure,
    }
    for name, part in parts.items():
        for figure in _with_memory(name, part()):
            values[figure.quantity] = figure.value
            yield replace(figure, quantity=f"{figure.quantity} ({on})")
    rates = {
        "teraflops": values[f"{READING}, arithmetic"],
        "write_rate": values[DECODING] * language_models.policy_parameters() / 7e9,
    }
    if DEVICE.type == "cuda":
        rates["gpu_gigabytes"] = torch.cuda.mem_get_info()[1] / 1e9
    RATES.parent.mkdir(parents=True, exist_ok=True)
    RATES.write_text(json.dumps({"device": device, "shrunk": SHAPES is SHRUNK, "rates": rates}))


def _with_memory(name: str, figures: Iterator[Figure]) -> Iterator[Figure]:
    yield from figures
    if DEVICE.type == "cuda":
        yield Figure(f"{name}, peak memory", torch.cuda.max_memory_allocated() / 1e9, "GB")
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
