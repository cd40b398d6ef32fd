"""Test one SAE's features: parts of `features`, `feature_contexts` and `feature_categories`."""

from collections.abc import Iterator
from functools import reduce
from pathlib import Path

import numpy as np
import polars as pl

from steplens.config.audit import FeatureTest
from steplens.config.models import Kind
from steplens.core.activations import read_rows, stream_layer
from steplens.core.storage import read_provenance, read_table
from steplens.interp.sae.preference import find_preferences
from steplens.interp.sae.profiles import (
    category_shares,
    contexts_of,
    describe_features,
    label_contexts,
    merge_profiles,
)
from steplens.runner.job import Job
from steplens.runner.stage import Stage

_SHOWN_IF_NONE_VALIDATED = 20
_FIRST = ("feature", "score", "p", "q", "cohens_d", "validated", "category", "top_tokens")


@Stage(id="sae.feature_test", version=1)
def run(
    job: Job,
    *,
    kinds: dict[str, Kind],
    sums: dict[str, Path],
    profiles: dict[str, Path],
    latents: int,
    settings: FeatureTest,
    seed: int,
) -> None:
    """`kinds`, `sums` and `profiles` are by policy."""
    traces = pl.concat(
        read_rows(path).with_columns(policy=pl.lit(policy), kind=pl.lit(kinds[policy]))
        for policy, path in sums.items()
    )

    def read_sums() -> Iterator[np.ndarray]:
        return (values for path in sums.values() for values in stream_layer(path, 0))

    preference = find_preferences(traces, read_sums, latents, settings, seed)
    labelled = (label_contexts(read_table(path), policy) for policy, path in profiles.items())
    profile = reduce(lambda *two: merge_profiles(two), labelled)
    features = (
        preference.features.join(describe_features(profile), on="feature")
        .select(*_FIRST, pl.exclude(_FIRST))
        .sort("validated", "score", "feature", descending=[True, True, False], nulls_last=True)
    )
    job.write_table(features, 0)

    validated = features.filter("validated")
    shown = validated if len(validated) else features.head(_SHOWN_IF_NONE_VALIDATED)
    first = "feature", "rank", "activation", "policy"
    contexts = contexts_of(profile.join(shown, on="feature", how="semi"))
    contexts = contexts.select(*first, pl.exclude(first))
    shown = shown.select("feature", "validated")
    job.write_table(shown.join(contexts, on="feature", maintain_order="left_right"), 1)

    no_sae = read_provenance(next(iter(profiles.values())), "table").get("note")
    categories = category_shares(features).with_columns(
        validated_features=len(validated),
        candidates=features["candidate"].sum(),
        live_features=len(features),
        dead_features=latents - len(features),
        discovery_pairs=preference.discovery_pairs,
        validation_pairs=preference.validation_pairs,
        note=pl.lit(no_sae or preference.note, pl.String),
    )
    job.write_table(categories, 2)
