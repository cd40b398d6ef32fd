"""Replaying a model's pass as a CUDA graph, which launches its thousand kernels as one."""

from collections.abc import Callable
from typing import Any

import torch

from steplens.models.devices import hook_count, passes_self_check, relative_error

Forward = Callable[[torch.Tensor], torch.Tensor]

# These change the rotary frequencies in Python as a sequence grows.
_CHANGING_ROPE = ("dynamic", "longrope")


class Graphs:
    """One graph for each length of input. A pass may be run more than once, and must allow it."""

    def __init__(self, backbone: Any) -> None:
        self._backbone = backbone
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, torch.Tensor, torch.Tensor]] = {}
        rope = backbone.rotary_emb.rope_type
        self._works = backbone.device.type == "cuda" and rope not in _CHANGING_ROPE
        self._stream = torch.cuda.Stream(backbone.device) if self._works else None

    def usable(self, own_hooks: int) -> bool:
        """A replay runs no Python, so it would skip a hook that its caller has not allowed for."""
        return self._works and hook_count(self._backbone) == own_hooks

    def run(self, forward: Forward, inputs: torch.Tensor) -> torch.Tensor:
        """`inputs` is on the host. All else that `forward` reads must stay until `clear`."""
        if self._works and len(inputs) not in self._graphs:
            self._works = passes_self_check(
                "decoding with CUDA graphs", lambda: self._capture(forward, inputs), 1e-2
            )
        if not self._works:
            return forward(inputs.to(self._backbone.device))
        graph, static, output = self._graphs[len(inputs)]
        static.copy_(inputs)
        graph.replay()
        return output.clone()

    def clear(self) -> None:
        self._graphs.clear()

    def _capture(self, forward: Forward, inputs: torch.Tensor) -> float:
        """Returns how far a replay is from a plain pass."""
        assert self._stream is not None
        static, graph = inputs.to(self._backbone.device), torch.cuda.CUDAGraph()
        pool = next((each.pool() for each, _, _ in self._graphs.values()), None)
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            expected = forward(static)
            with torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local"):
                output = forward(static)
        graph.replay()
        self._graphs[len(inputs)] = graph, static, output
        return float(relative_error(output, expected))
