"""SAEs for every layer of a PRM, from the traces' text to the weights."""

from collections.abc import Sequence
from itertools import islice

import torch

from benchmarks import models, saelens, subjects
from benchmarks.sides import Agreement, Side, sized
from steplens.config.audit import SaeFit
from steplens.interp.sae.corpus import split_corpus
from steplens.interp.sae.model import Autoencoder
from steplens.interp.sae.stream import ActivationStream
from steplens.interp.sae.training import Training
from steplens.models.scorers.prm import RewardModel

PEER, TARGET = "SAELens MultiSAETrainingRunner", 3
NEEDS = [subjects.JUDGE, subjects.TRACES]

_SETTINGS = SaeFit(
    latents=sized(2048, 128),
    k=16,
    tokens=sized(102_400, 20_480),
    batch_size=1024,
    learning_rate=1e-2,
    context=256,
    buffer=16,
)
# Each side has the better of 3e-3 and 1e-2. SAELens's rows start at norm 0.1, so they turn faster.
_PEER_RATE = 3e-3
_HELD_OUT_TOKENS = sized(16_000, 2000)


def ours() -> Side:
    prm = models.prm("judge")
    stream = _stream(prm)

    def train() -> list[Autoencoder]:
        training = Training(stream, split_corpus([subjects.TRACES], 0)[0], _SETTINGS, seed=0)
        for _ in training.steps():
            pass
        return list(training.export().values())

    return Side(train, lambda saes: _qualities(saes, prm))


def peer() -> Side:
    from datasets import Dataset
    from sae_lens import LoggingConfig, MultiSAETrainingRunner, MultiSAETrainingRunnerConfig
    from sae_lens.load_model import HookedProxyLM

    prm = models.prm("judge")
    width, hooks = prm.backbone.config.hidden_size, [f"layers.{n}" for n in _stream(prm).layers]
    model = HookedProxyLM(_WithLogits(prm.backbone), prm.layout.tokenizer, hooks)
    # Tokenised beforehand, as its manual advises, and not timed.
    solutions = islice(split_corpus([subjects.TRACES], 0)[0].repeat(), sized(200, 40))
    ids = [token for solution in solutions for token in prm.windows(solution)[0].ids]
    rows = torch.tensor(ids).split(_SETTINGS.context)[:-1]
    dataset = Dataset.from_dict({"input_ids": [row.tolist() for row in rows]})

    def train() -> list[Autoencoder]:
        scaled = {"normalize_activations": "expected_average_only_in"}
        config = MultiSAETrainingRunnerConfig(
            saes={hook: saelens.sae_config(width, _SETTINGS, **scaled) for hook in hooks},
            hook_names={hook: hook for hook in hooks},
            model_class_name="AutoModelForCausalLM",
            streaming=False,
            context_size=_SETTINGS.context,
            prepend_bos=False,
            sequence_separator_token=None,
            training_tokens=_SETTINGS.tokens,
            train_batch_size_tokens=_SETTINGS.batch_size,
            n_sequences_in_buffer=_SETTINGS.buffer * _SETTINGS.batch_size // _SETTINGS.context,
            store_batch_size_prompts=prm.batcher.budget // _SETTINGS.context,
            logger=LoggingConfig(log_to_wandb=False),
            checkpoint_path=None,
            output_path=None,
            **saelens.schedule(_SETTINGS) | {"lr": _PEER_RATE},
        )
        trained = MultiSAETrainingRunner(config, dataset, model).run()
        return [saelens.for_inference(trained[hook]) for hook in hooks]

    return Side(train, lambda saes: _qualities(saes, prm))


def compare(ours: list[dict[str, float]], peer: list[dict[str, float]]) -> Agreement:
    own, other = ([layer["explained"] for layer in side] for side in (ours, peer))
    shown = [
        " ".join(f"{layer['explained']:.3f} (L0 {layer['l0']:.1f})" for layer in side)
        for side in (ours, peer)
    ]
    return Agreement(
        all(a > b - saelens.EV_MARGIN for a, b in zip(own, other, strict=True)),
        f"explained variance by layer {shown[0]}, and {shown[1]} in SAELens",
    )


class _WithLogits(torch.nn.Module):
    """SAELens expects a language model. A PRM has no logits to spend time on."""

    def __init__(self, backbone: torch.nn.Module) -> None:
        super().__init__()
        self.layers, self._run = backbone.layers, backbone.forward

    def forward(self, ids: torch.Tensor, **_: object) -> dict[str, torch.Tensor]:
        return {"logits": self._run(input_ids=ids, use_cache=False).last_hidden_state}


def _stream(prm: RewardModel) -> ActivationStream:
    return ActivationStream(prm, range(prm.backbone.config.num_hidden_layers), _SETTINGS, seed=0)


def _qualities(saes: Sequence[Autoencoder], prm: RewardModel) -> list[dict[str, float]]:
    held_out = split_corpus([subjects.TRACES], 0)[1]
    states = torch.cat(list(_stream(prm).read(held_out, _HELD_OUT_TOKENS)), dim=1)
    return [saelens.quality(sae, own) for sae, own in zip(saes, states, strict=True)]
