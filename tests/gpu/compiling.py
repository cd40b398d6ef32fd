"""Every kernel compiles for an A100 and an H100, with the arguments of the papers' shapes."""

import pytest
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction, mangle_type

from steplens.interp.sae import kernels
from steplens.models import ragged_kernels

# Of the cards with bfloat16, the A10, L4 and RTX 4090 have least.
SHARED_BYTES = 99 * 1024


def launches(monkeypatch):
    """Each kernel with its arguments and options, as our wrappers call it."""
    calls = []
    monkeypatch.setattr(JITFunction, "run", lambda *a, grid, warmup, **k: calls.append((a, k)))
    half, whole = torch.ones(2, 3584, dtype=torch.bfloat16), torch.ones(2, 3584)
    indices, table = torch.arange(2, dtype=torch.int32), torch.ones(2, 7, dtype=torch.long)
    kernels.weighted_sums(half, indices, indices, whole[0])
    kernels.dots(half, indices, indices, half)
    kernels.above(half[0], half[0, 0], 9)
    kernels.keep_top(half, 1792)
    kernels.adam(whole, whole, whole, whole, whole[0, 0], 1, 0.1, unit_rows=True)
    query = half.view(2, 28, 128)
    ragged_kernels.attend(query, query[:, :4], query[:, :4], table, table, table, 0, 0.1, None)
    return calls


@pytest.mark.parametrize("capability", [80, 90])
def test_all_kernels_compile(capability, monkeypatch):
    calls = launches(monkeypatch)
    defined = [*vars(kernels).values(), *vars(ragged_kernels).values()]
    assert {a[0] for a, _ in calls} == {each for each in defined if isinstance(each, JITFunction)}
    for (kernel, *given), named in calls:
        values = dict(zip(kernel.arg_names, given, strict=False)) | named
        options = {name: values.pop(name) for name in named if name.startswith("num_")}
        constants = {name: value for name, value in values.items() if name.isupper()}
        types = {n: "constexpr" if n in constants else mangle_type(v) for n, v in values.items()}
        # Triton assumes the same of pointers and sizes when it finds it so.
        sizes = [n == "size" or "*" in kind for n, kind in types.items()]
        aligned = {(at,): [["tt.divisibility", 16]] for at, holds in enumerate(sizes) if holds}
        source = ASTSource(kernel, types, constants, aligned)
        built = triton.compile(source, GPUTarget("cuda", capability, 32), options)
        assert built.asm["cubin"] and built.metadata.shared <= SHARED_BYTES
