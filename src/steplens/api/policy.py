"""A policy in a notebook: sampling and guided search, from weights or through an endpoint."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal, NamedTuple

import polars as pl
from numpy.typing import ArrayLike, NDArray
from pydantic import ValidationError

from steplens.api.entries import ENTRY, entry_of, study_around
from steplens.api.prm import Prm, load_prm
from steplens.config import models
from steplens.config.guidance import Generation, Search
from steplens.config.reflection import Positions
from steplens.config.runtime import Runtime
from steplens.config.specs import callable_policy_spec
from steplens.core.records import Problem, Trace
from steplens.errors import InputError
from steplens.models.engines.policy import SampleRequest, TracePolicy
from steplens.models.engines.served import ServedSampler
from steplens.models.scorers.function import RewardFunction
from steplens.selection.search import guided_search

_MAX_TOKENS = Generation().max_tokens


class FittedContrast(NamedTuple):
    direction: NDArray
    """float32 [layers, width]"""
    controls: pl.DataFrame
    """As a study's table `contrasts`."""


class Policy(ABC):
    """A language model. `model` is the transformers one, if the weights are loaded here."""

    model: Any = None

    def __init__(self, entry: models.Policy, runtime: Runtime) -> None:
        self._entry = entry
        self._runtime = runtime

    def generate(
        self,
        problems: str | Iterable[str],
        *,
        samples: int = 1,
        max_tokens: int = _MAX_TOKENS,
        seed: int = 0,
    ) -> list[Trace]:
        """`samples` traces for each problem, problem by problem."""
        return self._sampler(max_tokens, seed).sample(_sample_requests(problems, samples))

    def search(
        self,
        problems: str | Iterable[str],
        prm: Prm | RewardFunction | str | Path,
        *,
        candidates: int = Search().candidates,
        beam: int = Search().beam,
        max_step_tokens: int = Search().max_step_tokens,
        samples: int = 1,
        max_tokens: int = _MAX_TOKENS,
        seed: int = 0,
    ) -> list[Trace]:
        """Like `generate`, but each step is the one of `candidates` that the PRM likes best.

        `prm` is a loaded one or anything that `load_prm` takes, such as a function.
        """
        if self._entry.sampling.temperature == 0:
            raise InputError("at temperature 0 all candidates of a search are the same; raise it")
        if not self._entry.can_search:
            raise InputError("a search needs an endpoint that continues a text, without channels")
        try:
            limits = Search(candidates=candidates, beam=beam, max_step_tokens=max_step_tokens)
        except ValidationError as error:
            fault = error.errors()[0]
            raise InputError(f"{fault['loc'][0]}: {fault['msg']}") from None
        scorer = (prm if isinstance(prm, Prm) else load_prm(prm)).model
        sampler, sample_requests = (
            self._sampler(max_tokens, seed),
            _sample_requests(problems, samples),
        )
        width = self._runtime.batch_size
        return guided_search(sampler, scorer, sample_requests, limits, width, candidates, beam=beam)

    def extract_direction(self, traces: Iterable[Trace | tuple[str, str]]) -> NDArray:
        """The mean state at check-points minus that at terminations: float32 [layers, width].

        A trace is one that this policy wrote, or a pair of a problem and a finished response.
        """
        raise InputError("a direction needs the policy's weights, which an endpoint does not give")

    def contrast(
        self,
        traces: Iterable[Trace | tuple[str, str]] = (),
        *,
        cues: Sequence[str] | None = None,
        where: Literal["anywhere", "opening"] = "anywhere",
        positive: Iterable[str | tuple[str, str]] = (),
        negative: Iterable[str | tuple[str, str]] = (),
        seed: int = 0,
    ) -> FittedContrast:
        """A direction for any behaviour, fitted on some problems and tested on others.

        Give `traces`, whose steps with one of the `cues` (by default, reflections) are set against
        their other steps; or two sets of texts, each a string or a pair of problem and text.
        """
        raise InputError("a direction needs the policy's weights, which an endpoint does not give")

    def steer(
        self, direction: ArrayLike, *, layer: int, beta: float, positions: Positions = "all"
    ) -> AbstractContextManager[None]:
        """Inside the block, `beta` times the direction is subtracted from the layer's output.

        `direction` is [layers, width] or [width]. Positive `beta` suppresses reflection.
        """
        raise InputError("steering needs the policy's weights, which an endpoint does not give")

    @abstractmethod
    def _sampler(self, max_tokens: int, seed: int) -> TracePolicy: ...


class _ServedPolicy(Policy):
    def __init__(self, spec: models.ServedSpec, entry: models.Policy, runtime: Runtime) -> None:
        super().__init__(entry, runtime)
        self._spec = spec

    def _sampler(self, max_tokens: int, seed: int) -> TracePolicy:
        sampling = self._entry.sampling
        return ServedSampler(self._spec, sampling, max_tokens, seed, self._runtime.requests)


def load_policy(
    name: str | Path | None = None, *, runtime: dict[str, Any] | None = None, **settings: Any
) -> Policy:
    """`name` is a preset, a hub name or a folder; `settings` are the keys of a study's policy.

    A policy with an `endpoint` needs no name.
    """
    entry = settings if name is None else entry_of("policies", name, **settings)
    if "preset" not in entry:
        # Looking for thinking tags does no harm to a model that writes none.
        entry.setdefault("kind", "reasoning")
    study = study_around("policies", entry, runtime)
    if not study.policies[ENTRY].is_callable:
        raise InputError("give a preset, a hub name, a folder or an endpoint")
    spec = callable_policy_spec(study, ENTRY)
    if isinstance(spec, models.ServedSpec):
        return _ServedPolicy(spec, study.policies[ENTRY], study.runtime)
    if study.runtime.engine == "vllm":
        raise InputError("runtime.engine: the library runs on transformers; use vLLM in a study")
    from steplens.api.local_policy import LocalPolicy

    return LocalPolicy(spec, study.policies[ENTRY], study.runtime)


def _sample_requests(problems: str | Iterable[str], samples: int) -> list[SampleRequest]:
    texts = [problems] if isinstance(problems, str) else problems
    return [(Problem(text), sample) for text in texts for sample in range(samples)]
