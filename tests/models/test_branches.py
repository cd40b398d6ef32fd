from types import SimpleNamespace

import pytest
import torch
from transformers import AutoConfig, AutoModel, Qwen2Config, Qwen2Model

from steplens.models.branches import Token
from steplens.models.prefixes import PrefixStore, alike_rows


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("key_heads", [2, 3, 6])
@torch.inference_mode()
def test_branches_equal_uncached_passes_whichever_is_continued(rows, key_heads, monkeypatch):
    torch.manual_seed(0)
    shape = {"hidden_size": 48, "intermediate_size": 32, "num_hidden_layers": 2, "vocab_size": 50}
    config = Qwen2Config(num_attention_heads=6, num_key_value_heads=key_heads, **shape)
    config.initializer_range = 0.3
    model = Qwen2Model(config).eval()
    # What fresh memory may hold.
    monkeypatch.setattr(torch.Tensor, "new_empty", lambda t, *size: t.new_full(size, torch.nan))
    store = PrefixStore(model, 512)
    trunks = [torch.randint(50, (5 + 9 * row,)).tolist() for row in range(rows)]
    for step, longest in enumerate([4, 9, 40, 2, 6, 3]):
        branches = [
            [torch.randint(50, (int(n),)).tolist() for n in torch.randint(1, longest + 1, (3,))]
            for _ in trunks
        ]
        tokens = [
            [Token(t, k, at) for k, ids in enumerate(own) for at, t in enumerate(ids, len(trunk))]
            for trunk, own in zip(trunks, branches, strict=True)
        ]
        batch = store.open(range(rows), trunks, room=step % 2 * max(map(len, tokens)))
        states = batch.read(tokens).split([len(row) for row in tokens])
        for row, (trunk, own) in enumerate(zip(trunks, branches, strict=True)):
            whole = [model(torch.tensor([trunk + ids])).last_hidden_state[0] for ids in own]
            expected = torch.cat([each[len(trunk) :] for each in whole])
            torch.testing.assert_close(states[row], expected, atol=1e-4, rtol=0)
            store.remember(row, batch, row)
            trunk += own[step % 3]


@pytest.mark.parametrize("family", ["llama", "mistral", "qwen2", "qwen3"])
@torch.inference_mode()
def test_the_direct_pass_equals_the_modules_and_gives_way_to_a_hook(family):
    torch.manual_seed(0)
    shape = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 2, "head_dim": 32}
    heads = {"num_attention_heads": 8, "num_key_value_heads": 4, "sliding_window": None}
    model = AutoModel.from_config(AutoConfig.for_model(family, vocab_size=50, **shape, **heads))
    for weight in model.parameters():
        weight.add_(torch.randn_like(weight), alpha=0.05)
    rows = [torch.randint(50, (length,)).tolist() for length in (310, 330)]
    tokens = [[Token(ids[at], 0, at) for at in range(len(ids) - 40, len(ids))] for ids in rows]
    store, trunks = PrefixStore(model, 50), [ids[:-40] for ids in rows]

    def check(*, direct):
        expected = torch.cat([model(torch.tensor([ids]))[0][0, -40:] for ids in rows])
        batch, wanted = store.open([None] * 2, trunks, room=40), [79, 3, 30, 41]
        assert bool(batch._project) == direct
        torch.testing.assert_close(batch.read(tokens, wanted), expected[wanted], atol=1e-4, rtol=0)
        # Decoding goes on until the weights are packed.
        batch = store.open([None] * 2, trunks)
        for at in range(10):
            found = batch.read([row[at : at + 1] for row in tokens])
            torch.testing.assert_close(found, expected[[at, 40 + at]], atol=1e-4, rtol=0)

    check(direct=True)
    model.layers[0].mlp.up_proj.weight.mul_(2)
    check(direct=True)
    model.layers[0].mlp.register_forward_hook(lambda _, __, states: 2 * states)
    check(direct=False)


def test_rows_share_a_pass_unless_padding_costs_more():
    def groups(device, sizes):
        config = SimpleNamespace(hidden_size=256)
        return alike_rows(SimpleNamespace(config=config, device=torch.device(device)), sizes)

    sizes = [(50, 100), (900, 4000), (52, 101), (50, 4000)]
    assert groups("cpu", sizes) == [[1], [3], [2, 0]]
    assert groups("cuda", sizes) == [[1, 3, 2, 0]]
    assert groups("cpu", []) == []
