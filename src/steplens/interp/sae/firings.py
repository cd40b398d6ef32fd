"""Reading which features fire on traces, in the windows in which the PRM scores them."""

from collections.abc import Sequence

import numpy as np
import polars as pl
import torch

from steplens.core.records import Solution
from steplens.interp.sae.model import Autoencoder
from steplens.interp.sae.profiles import (
    TOKEN_COLUMNS,
    TRACE_COLUMNS,
    Firings,
    classify_tokens,
    token_names,
)
from steplens.interp.sae.stream import Piece, read_pieces
from steplens.models.scorers.prm import RewardModel
from steplens.models.tokenizer import token_texts


@torch.no_grad()
def read_firings(
    prm: RewardModel, sae: Autoencoder, layer: int, traces: Sequence[tuple[str, int, Solution]]
) -> Firings:
    """Read traces, given as (dataset, sample, solution), without prompt, markers and sinks."""
    pieces, rows = [], []
    for number, (_, _, solution) in enumerate(traces):
        for window in prm.windows(solution):
            # A window's first token is a sink whatever its norm.
            spans = [range(max(1, step.text.start), step.text.stop) for step in window.steps]
            for span in spans:
                texts = token_texts(prm.layout.tokenizer, window.ids[span.start : span.stop])
                described = zip(
                    span, texts, token_names(texts), classify_tokens(texts), strict=True
                )
                rows += [(number, *token, at == span[-1]) for at, *token in described]
            if positions := [at for span in spans for at in span]:
                pieces.append(Piece(window.ids, positions))
    tokens = pl.DataFrame(rows, TOKEN_COLUMNS, orient="row")

    counted = np.zeros(len(tokens), bool)
    places, values, start = [np.empty((0, 2), np.int64)], [np.empty(0, np.float32)], 0
    for (part,) in read_pieces(prm, pieces, [layer]):
        for states in part.split(sae.rows_at_once):
            is_sink = sae.is_sink(states)
            features = sae.encode(states).masked_fill_(is_sink[:, None], 0)
            fired = features.nonzero()
            places.append(fired.cpu().numpy() + np.array([start, 0]))
            values.append(features[fired[:, 0], fired[:, 1]].cpu().numpy())
            counted[start : start + len(states)] = ~is_sink.cpu().numpy()
            start += len(states)

    names = [(dataset, solution.problem_id, sample) for dataset, sample, solution in traces]
    sizes = np.bincount(tokens["trace"].to_numpy()[counted], minlength=len(traces))
    table = pl.DataFrame(names, TRACE_COLUMNS, orient="row").with_columns(tokens=pl.Series(sizes))
    token, feature = np.concatenate(places).T
    return Firings(table, tokens, token, feature, np.concatenate(values), sae.latents)
