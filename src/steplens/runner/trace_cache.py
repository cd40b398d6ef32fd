"""Traces are saved as they are sampled and then kept, so that none is paid for twice.

A trace follows from its problem, its sample number and a recipe: all else that its job was given.
So it serves any later job of that recipe, whichever problems that job takes on.
"""

import json
import logging
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from steplens.core.records import Trace
from steplens.core.storage import chunked, read_provenance, read_traces, write_traces
from steplens.errors import InputError
from steplens.models.engines.policy import SampleRequest, share_time
from steplens.runner.adoption import (
    EARLIER,
    as_first_release,
    earlier_contents,
    libraries,
    sampled_digest,
    written_since,
)
from steplens.runner.calls import Call, portable, without_addresses
from steplens.runner.digests import content_digest, digest
from steplens.runner.gpus import has_weights
from steplens.runner.job import Job, partial_name, publish
from steplens.runner.paths import PILOT

if TYPE_CHECKING:
    from steplens.models.engines.base import SteeringVector

_FOLDER = ".drawn"
_READ_TOGETHER = 1024
# A batch drains at the end of a chunk, and a chunk's traces are in memory together.
_SAVES_PER_CHUNK = 8
# Of a job's provenance: its call, its code, the models that it opened and how they compute.
_RECIPE = (
    *("stage", "arguments", "inputs", "contents", "code"),
    *("policy", "prm", "layer", "engine", "arithmetic", "on_gpu", "packages"),
)
_log = logging.getLogger(__name__)


class _Place(NamedTuple):
    part: Path
    row: int
    batching: str
    """A digest of the part's samples and batch settings, on which its `seconds` depend."""


def cached_traces(
    job: Job,
    sample_requests: Sequence[SampleRequest],
    compute: Callable[..., Sequence[Trace]],
    *,
    steering: "SteeringVector | None" = None,
    save_every: int | None = None,
) -> Iterator[Trace]:
    """One trace per request, in order. Call it with the models open: that records their revisions.

    `compute` takes some sample requests and `finished`, as `TracePolicy.sample` does.
    """
    # The shards of a run lie side by side, and so share the folder.
    folder, *earlier = (job.output.parent / _FOLDER / name for name in _recipes(job, steering))
    folder.mkdir(parents=True, exist_ok=True)
    keys = [_digest([problem.text, problem.tests, sample]) for problem, sample in sample_requests]
    places = _saved(earlier, set(keys), _suspicion(job)) | _saved([folder], set(keys))
    places |= _from_pilot(job, folder, set(keys) - places.keys())
    keyed = zip(keys, sample_requests, strict=True)
    missing = [(key, request) for key, request in keyed if key not in places]
    reused = len(sample_requests) - len(missing)
    job.provenance["reused_traces"] = job.provenance.get("reused_traces", 0) + reused
    if reused:
        _log.info("%d of %d traces were sampled before, and are in %s", reused, len(keys), folder)
    save_every = save_every or job.runtime.save_every
    batched_by = [job.runtime.batch_size, job.runtime.gpus, "continuous"]
    with job.progress(None, len(missing), "traces") as bar:
        for chunk in chunked(missing, _SAVES_PER_CHUNK * save_every):
            held = [key for key, _ in chunk]
            early = _EarlySaves(job, folder, held, save_every, bar.update)
            traces = compute([request for _, request in chunk], finished=early.add)
            places |= _write(folder, held, traces, batched_by)
            for part in early.parts - {places[held[0]].part}:
                part.unlink(missing_ok=True)
            bar.update(len(chunk) - early.heard)
    job.provenance["batching"] = _digest(sorted({place.batching for place in places.values()}))
    for batch in chunked(keys, _READ_TOGETHER):
        yield from _read([places[key] for key in batch])


def _from_pilot(job: Job, folder: Path, wanted: set[str]) -> dict[str, _Place]:
    """They are copied, so that the pilot may be deleted or run again."""
    places = _saved([Path(str(folder).replace(job.root, job.root + PILOT, 1))], wanted)
    for part in {place.part for place in places.values()}:
        shutil.copyfile(part, partial_name(folder / part.name))
        publish(partial_name(folder / part.name), folder / part.name)
    return {key: place._replace(part=folder / place.part.name) for key, place in places.items()}


class _EarlySaves:
    """Saves the finished traces of a chunk by number and by the clock, while others run on."""

    def __init__(
        self, job: Job, folder: Path, keys: Sequence[str], most: int, progress: Callable[[], object]
    ) -> None:
        self.parts: set[Path] = set()
        self.heard = 0
        self._most = most
        self._progress = progress
        self._folder = folder
        self._keys = keys
        self._every = job.runtime.checkpoint_seconds
        self._unsaved: dict[str, Trace] = {}
        self._saved = time.monotonic()
        # A served policy's traces end in several threads.
        self._lock = threading.Lock()

    def add(self, index: int, trace: Trace) -> None:
        with self._lock:
            self._unsaved[self._keys[index]] = trace
            self.heard += 1
            self._progress()
            seconds = time.monotonic() - self._saved
            if seconds >= self._every or len(self._unsaved) >= self._most:
                traces = share_time(list(self._unsaved.values()), seconds)
                places = _write(self._folder, list(self._unsaved), traces, ["unfinished"])
                self.parts |= {place.part for place in places.values()}
                self._unsaved, self._saved = {}, time.monotonic()


def _write(
    folder: Path, keys: list[str], traces: Sequence[Trace], batched_by: Sequence[object]
) -> dict[str, _Place]:
    part, batching = folder / f"traces-{_digest(keys)}.parquet", _digest([keys, *batched_by])
    write_traces(partial_name(part), traces, {"draws": keys, "batching": batching})
    publish(partial_name(part), part)
    return {key: _Place(part, row, batching) for row, key in enumerate(keys)}


def _recipes(job: Job, steering: "SteeringVector | None") -> list[str]:
    """The name of the job's recipe, then those that earlier releases gave it."""
    recipe = {key: job.provenance[key] for key in _RECIPE if key in job.provenance}
    recipe["runtime"] = job.runtime.dtype
    # Only what is known not to matter is left out, so a new argument counts by itself.
    arguments = recipe["arguments"] = dict(recipe.get("arguments", {}))
    covered = {arguments.pop("selection", {}).get("problems")}
    if steering:
        # The files that it comes from often change without changing it.
        recipe["shift"] = [steering.layer, steering.positions, steering.vector.tolist()]
        covered |= {arguments.get("push", {}).get(name) for name in ("direction", "layer")}
    inputs = recipe.get("inputs", [])
    inputs = [Path(path) for path in inputs if path not in covered]
    # The call describes the start of the run. A model may have been replaced since.
    models = [Path(recipe[role]["name"]) for role in ("policy", "prm") if role in recipe]

    def with_digests(digest_of: Callable[[Path], str]) -> tuple[dict[str, Any], list[str]]:
        weights = [digest_of(path) for path in models if path.is_dir()]
        return recipe | {"inputs": [*map(digest_of, inputs)]}, weights

    def name(recipe: dict[str, Any], weights: list[str]) -> str:
        packages = libraries(recipe.get("packages", {}))
        return _digest([portable(recipe | {"packages": packages}, job.root), weights])

    now, weights = with_digests(content_digest)
    now["arguments"] = without_addresses(arguments)
    if job.ids:
        # A served model's label holds its address, and its id stands for it.
        served = [r for r in ("policy", "prm") if '"endpoint":' in json.dumps(arguments.get(r))]
        now = {key: value for key, value in now.items() if key not in served}
        now["ids"] = job.ids
    if "endpoint" in arguments.get("policy", {}) and not has_weights(arguments.get("prm")):
        now |= {"packages": {}, "runtime": None}
    if "root" not in job.provenance or {*job.ids.values()} - {EARLIER}:
        return [name(now, weights)]
    call = Call(**{field.name: job.provenance[field.name] for field in fields(Call)})
    then, sampled = with_digests(sampled_digest)
    then["contents"] = earlier_contents(call, job.data_dir)
    earlier = [name(then, sampled), *(_digest([each, sampled]) for each in as_first_release(then))]
    folders = filter(Path.exists, (job.output.parent / _FOLDER / each for each in earlier))
    sound = [each.name for each in folders if not written_since(call, each.stat().st_mtime)]
    return list(dict.fromkeys([name(now, weights), *sound]))


def _suspicion(job: Job) -> Callable[[Trace], bool]:
    """Earlier releases saved a server's broken replies as traces."""
    arguments = job.provenance.get("arguments", {})
    if "endpoint" not in arguments.get("policy", {}):
        return lambda trace: False
    from steplens.models.engines.served import is_suspect

    return lambda trace: is_suspect(trace, arguments["max_tokens"])


def _saved(
    folders: Sequence[Path], wanted: set[str], is_suspect: Callable[[Trace], bool] = lambda _: False
) -> dict[str, _Place]:
    places: dict[str, _Place] = {}
    for part in (part for folder in folders for part in sorted(folder.glob("traces-*.parquet"))):
        try:
            saved = read_provenance(part, "traces")
            own = {key: row for row, key in enumerate(saved["draws"]) if key in wanted}
            # Read once here, so that a damaged part is found in time to sample it again.
            suspects = [*map(is_suspect, read_traces([part]))] if own else []
            own = {key: row for key, row in own.items() if not suspects[row]}
        except (InputError, LookupError, TypeError):
            _log.warning("%s is damaged, so its traces are sampled again", part)
            continue
        places |= {key: _Place(part, row, saved["batching"]) for key, row in own.items()}
    return places


def _read(places: Sequence[_Place]) -> list[Trace]:
    wanted = dict.fromkeys((place.part, place.row) for place in places)
    found = {
        (part, row): trace
        for part in {part for part, _ in wanted}
        for row, trace in enumerate(read_traces([part]))
        if (part, row) in wanted
    }
    return [found[place] for place in wanted]


def _digest(value: object) -> str:
    return digest(value, 24)
