"""One optimisation loop for policies and PRMs, whose state is a safetensors file."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from steplens.config.runtime import Runtime
from steplens.config.training import Training
from steplens.core.formats import STAMP_KEY, check_stamp, corrupt, stamp
from steplens.errors import InputError
from steplens.models.devices import Batcher, choose_device, choose_dtype
from steplens.models.training.examples import IGNORED, Example

_MOMENTUM = 0.95


class Muon(torch.optim.Optimizer):
    """Orthogonalised momentum, with which a small model leaves its plateaus sooner than with AdamW.

    It is for matrices. Updates have the size of AdamW's, so that one learning rate serves both.
    torch's own works on one matrix at a time in bfloat16, which most CPUs only emulate.
    """

    def __init__(self, matrices: Iterable[torch.Tensor], lr: float, weight_decay: float) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        groups = [{"params": group} for group in by_shape.values()]
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> Any:  # type: ignore[override]
        for group in self.param_groups:
            matrices, rate = group["params"], group["lr"]
            updates = _orthogonalise(torch.stack([self._look_ahead(each) for each in matrices]))
            size = 0.2 * max(matrices[0].shape) ** 0.5
            for matrix, update in zip(matrices, updates, strict=True):
                matrix.mul_(1 - rate * group["weight_decay"]).sub_(update, alpha=rate * size)

    def _look_ahead(self, matrix: Any) -> torch.Tensor:
        state = self.state[matrix]
        if not state:
            state["momentum"] = torch.zeros_like(matrix)
        return torch.lerp(
            matrix.grad, state["momentum"].lerp_(matrix.grad, 1 - _MOMENTUM), _MOMENTUM
        )


def _orthogonalise(matrices: torch.Tensor) -> torch.Tensor:
    """[n, rows, columns] with singular values moved near 1, by five Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise(matrices.mT).mT
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


_WARM_UP = 0.05
_COOL_DOWN = 0.4
_WEIGHT_DECAY = 0.01
_BATCHES_SORTED_TOGETHER = 16


def add_reward_head(model: Any, seed: int) -> None:
    """The head of the Qwen PRM, under the name by which it is saved.

    Its ReLUs come in opposite pairs, so that one of each is always on. Free ones could all
    switch off on the steps that are hard to judge, which would then get no gradient.
    """
    torch.manual_seed(seed)
    width = model.config.hidden_size
    model.score = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 2))
    for parameter in model.score[0].parameters():
        parameter.data = _opposed(parameter.data)
        parameter.register_hook(_opposed)


def _opposed(rows: torch.Tensor) -> torch.Tensor:
    """The nearest tensor whose second half is the negative of its first."""
    first, second = rows.chunk(2)
    return torch.cat([first - second, second - first]) / 2


class Trainer:
    """Trains the parameters that require gradients. Step n depends only on the seed and n."""

    def __init__(
        self,
        model: Any,
        examples: Sequence[Example],
        training: Training,
        runtime: Runtime,
        seed: int,
    ) -> None:
        self.losses: list[list[float]] = []
        """For each step taken, the mean loss on tokens and on labels; NaN where it had none."""
        self._device = choose_device(runtime)
        # Without dropout there is no random state to save.
        self._model = model.to(self._device).eval()
        self._examples = examples
        self._training = training
        self._batcher = Batcher(runtime.batch_tokens, self._spoil)
        self._spoilt = False
        self._autocast = (
            self._device.type == "cuda" and choose_dtype(runtime, self._device) == torch.bfloat16
        )
        self._seed = seed
        self._parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self._optimizers = _optimizers(self._parameters, training)
        # Dividing by a batch's own count would favour short examples, which are batched together.
        usual = _target_counts(examples) * training.batch_size / len(examples)
        weights = [training.language_loss if usual[1] else 1.0, 1.0]
        self._scales = torch.tensor(weights / np.maximum(usual, 1), dtype=torch.float32)

    def steps(self) -> Iterator[None]:
        """Take the steps that remain, pausing after each."""
        for batch in islice(self._batches(), len(self.losses), self._training.steps):
            self._step(batch)
            yield

    def save_state(self, path: Path) -> None:
        tensors = {"losses": torch.tensor(self.losses, dtype=torch.float64)}
        states = {p: state for each in self._optimizers for p, state in each.state.items()}
        for name, parameter in self._parameters.items():
            kept = {"value": parameter.data, **states.get(parameter, {})}
            tensors |= {f"{name}/{key}": value for key, value in kept.items()}
        save_file(tensors, path, {STAMP_KEY: stamp("checkpoint", {})})

    def load_state(self, path: Path) -> None:
        try:
            with safe_open(path, framework="pt") as file:
                check_stamp(path, "checkpoint", (file.metadata() or {}).get(STAMP_KEY))
                tensors = {key: file.get_tensor(key) for key in list(file.keys())}
        except (OSError, SafetensorError) as error:
            raise corrupt(path, error) from error
        self.losses = tensors.pop("losses").tolist()
        states: dict[torch.Tensor, dict[str, torch.Tensor]] = {}
        for key, tensor in tensors.items():
            name, part = key.split("/")
            parameter = self._parameters[name]
            if part == "value":
                parameter.data.copy_(tensor)
            else:
                states.setdefault(parameter, {})[part] = tensor.to(self._device, copy=True)
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                optimizer.state.update({p: states[p] for p in group["params"] if p in states})

    def _batches(self) -> Iterator[list[Example]]:
        """Epoch after epoch, in batches of similar length with the longest example first."""
        random, size = np.random.default_rng(self._seed), self._training.batch_size
        pooled = size * _BATCHES_SORTED_TOGETHER
        while True:
            order = random.permutation(len(self._examples))
            for start in range(0, len(order), pooled):
                pool = [self._examples[index] for index in order[start : start + pooled]]
                pool.sort(key=lambda example: -example.shape[1])
                for first in random.permutation(range(0, len(pool), size)):
                    yield pool[first : first + size]

    def _step(self, batch: list[Example]) -> None:
        totals = self._accumulate(batch)
        step, steps = len(self.losses), self._training.steps
        if not math.isfinite(nn.utils.clip_grad_norm_(self._parameters.values(), 1.0)):
            raise InputError(f"training diverged at step {step + 1}; lower `train.learning_rate`")
        share = min(1, (step + 1) / (_WARM_UP * steps), (steps - step) / (_COOL_DOWN * steps))
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"] = share * self._training.learning_rate
            optimizer.step()
            optimizer.zero_grad()
        self.losses.append((totals / torch.from_numpy(_target_counts(batch))).tolist())

    def _accumulate(self, batch: list[Example]) -> torch.Tensor:
        """Fill the gradients, and return the sums of the two losses."""

        def backward(examples: Sequence[Example]) -> list[torch.Tensor]:
            sums = self._loss_sums(examples).cpu()
            (sums @ self._scales).backward()
            return [sums.detach() / len(examples)] * len(examples)

        # A pass that ran out of memory may have left part of its gradients, so the step restarts.
        self._spoilt = True
        while self._spoilt:
            self._spoilt = False
            self._model.zero_grad()
            shares = self._batcher.map(backward, batch, lambda example: example.shape[1])
        return torch.stack(shares).sum(0)

    def _spoil(self) -> None:
        self._spoilt = True

    def _loss_sums(self, examples: Sequence[Example]) -> torch.Tensor:
        """[2]: the summed cross-entropy of the tokens and of the labels."""
        rows = [torch.from_numpy(example).T for example in examples]
        padded = pad_sequence(rows, batch_first=True, padding_value=IGNORED)
        ids, tokens, labels = padded.to(self._device, torch.long).unbind(2)
        model, backbone = self._model, self._model.base_model
        is_prm = hasattr(model, "score")
        entering: list[torch.Tensor] = []
        with ExitStack() as stack:
            stack.enter_context(torch.autocast(self._device.type, torch.bfloat16, self._autocast))
            for block in backbone.layers[-2:] if is_prm and self._training.label_last_token else []:
                hook = block.register_forward_pre_hook(lambda _, x: entering.append(x[0]))
                stack.enter_context(hook)
            # Attention is causal, so padding on the right needs no mask.
            states = backbone(ids.clamp(min=0), use_cache=False).last_hidden_state
            # Each aid leaves a block to the next: one to compare the expected token with the
            # written one, and one to carry that verdict to the marker.
            early = [backbone.norm(each) for each in entering]
            token_loss = _cross_entropy(model.lm_head, early[0] if early else states, tokens)
            label_loss = torch.zeros_like(token_loss)
            if is_prm:
                label_loss += _cross_entropy(model.score, states, labels)
            if early:
                label_loss += _cross_entropy(model.score, early[-1][:, :-1], labels[:, 1:])
        return torch.stack([token_loss, label_loss])


def _cross_entropy(head: nn.Module, states: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Summed over `targets` [rows, tokens]. Logits are large, so only those needed are made."""
    wanted = targets != IGNORED
    return cross_entropy(head(states[wanted]).float(), targets[wanted], reduction="sum")


def _optimizers(
    parameters: dict[str, nn.Parameter], training: Training
) -> list[torch.optim.Optimizer]:
    """AdamW. From scratch, Muon takes the matrices inside the blocks."""
    inner = {
        n: p for n, p in parameters.items() if training.scratch and p.ndim == 2 and ".layers." in n
    }
    rest = [parameter for name, parameter in parameters.items() if name not in inner]
    adam = torch.optim.AdamW(rest, betas=(0.9, 0.95), weight_decay=_WEIGHT_DECAY, fused=True)
    return [adam, Muon(inner.values(), training.learning_rate, _WEIGHT_DECAY)] if inner else [adam]


def _target_counts(examples: Sequence[Example]) -> np.ndarray:
    """[2]: how many tokens and how many labels are predicted."""
    return np.sum([(example[1:] != IGNORED).sum(axis=1) for example in examples], axis=0)
