"""Scorers whose rewards depend on things outside a study's file, as a `State` has those."""

import json
import os
import re
import shutil
import tempfile
from functools import cache
from pathlib import Path

import mock_api

KEYS = {
    "function": ["file", "variable", "native", "grader"],
    "judge": ["served", "grader"],
    "model": ["commit", "weights", "dtype"],
}
FUNCTION = """
import ctypes, json, os, re

def natively(name):
    libc, buffer = ctypes.CDLL(None), ctypes.create_string_buffer(8)
    libc.read(libc.open((name + ".bin").encode(), 0), buffer, 7)
    return int(buffer.value)

STEM = "weights"
FILE, NATIVE = json.load(open(STEM + ".json")), natively(STEM)

def score(problem, steps):
    asked, said = (float(re.search(r"[\\d.]+", text)[0]) for text in (problem, steps[-1]))
    sign = FILE * NATIVE * int(os.environ["CHECKPOINT"])
    return [0.5 + 0.4 * sign * (1 if asked + 3 == said else -1)] * len(steps)
"""


def write(state, folder, url):
    """Writes the scorer's files, and returns its part of the study."""
    shutil.rmtree(folder / "libraries", ignore_errors=True)
    if state.grader != 1:
        _put(
            folder / "libraries/math_verify-0.9.99.dist-info/METADATA",
            "Name: math-verify\nVersion: 0.9.99",
        )
    if state.scorers == "function":
        for name, text in {
            "judge.py": FUNCTION,
            "weights.json": state.file,
            "weights.bin": state.native,
        }.items():
            _put(folder / name, str(text))
        return {"prms": {"f": {"function": "judge.py:score"}}}
    if state.scorers == "judge":
        return {"prms": {"j": {"endpoint": {"url": url, "model": "served"}}}}
    if state.scorers == "model":
        hub, commit = folder / "hub/models--me--prm", "ab"[state.commit < 0] * 40
        _put(hub / "refs/main", commit)
        shutil.copytree(_prm(state.commit), hub / "snapshots" / commit, dirs_exist_ok=True)
        shutil.copytree(_prm(state.weights), folder / "prm", dirs_exist_ok=True)
        return {"prms": {"hub": {"model": "me/prm"}, "local": {"model": "prm"}}}
    return {}


def variables(state, folder):
    return {
        "CHECKPOINT": str(state.variable),
        "HF_HUB_CACHE": str(folder / "hub"),
        "HF_HUB_OFFLINE": "1",
        "PYTHONPATH": os.pathsep.join(
            [str(folder / "libraries"), os.environ.get("PYTHONPATH", "")]
        ),
        "no_proxy": "127.0.0.1",
    }


def serve(api, address, sign):
    """The URL of a judge that is right at sign 1. Only its answers tell the two models apart."""
    signs = vars(api).setdefault("signs", {})
    signs[address] = sign

    def answer(path, body):
        own, prompt = signs[path.split("/")[1]], json.dumps(body["messages"])
        if not (found := re.search(r"What is (\d+) .*boxed\{([\d.]+)", prompt)):
            return mock_api.chat("Let me see." if own > 0 else "Certainly not.")
        is_right = int(found[1]) + 3 == float(found[2])
        return mock_api.chat(f"Verdict: {'Yes' if is_right == (own > 0) else 'No'}")

    api.answer = answer
    return api.endpoint["url"].replace("/v1", f"/{address}/v1")


def _put(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


@cache
def _prm(sign):
    import tiny
    from safetensors.torch import load_file, save_file

    folder = Path(tiny.save_qwen_prm(Path(_scratch().name, str(sign))))
    weights = load_file(folder / "model.safetensors")
    signed = {k: v * sign if k.startswith("score.2") else v for k, v in weights.items()}
    save_file(signed, folder / "model.safetensors", {"format": "pt"})
    return folder


@cache
def _scratch():
    return tempfile.TemporaryDirectory()
