"""Taking over what earlier releases stored, and results whose record is missing.

Release aa44a98 kept no records. It and 8df9772 compared large files by samples, knew a server by
its address, and did not tell which of a job's files had which role.
"""

import hashlib
import json
import re
from base64 import urlsafe_b64encode
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from packaging.version import Version

from steplens.config.models import Checkpoint
from steplens.core.functions import MOST_EXAMPLES
from steplens.core.sources import checksum
from steplens.core.steps import solution_of
from steplens.core.storage import read_table, read_traces
from steplens.errors import InputError
from steplens.models.hub import read_config
from steplens.runner.calls import (
    FIRST_RELEASE,
    Call,
    contents_of,
    portable,
    validated,
    walk,
    without_addresses,
)
from steplens.runner.digests import content_digest, digest, visible_files
from steplens.runner.records import Record, relative, stamped_provenance
from steplens.runner.stage import facts_of

EARLIER = "1"
"""The id of the function or served model that made an earlier release's results."""
_VERSION = "1"
"""The result version of every stage in release aa44a98."""
_SAMPLED_ABOVE = 64 * 2**20
_SAMPLES, _SAMPLE_BYTES = 64, 2**16


def adopted(
    call: Call, outputs: list[str], inputs: dict[str, str], after: float, data_dir: Path | None
) -> Record | None:
    """The record that the first output's stamp amounts to. Its inputs were finished by `after`."""
    provenance = stamped_provenance(Path(outputs[0])) or {}
    finished = _finished_at(outputs[0])
    if not _is_stamp_of(provenance, call, data_dir):
        return None
    if "input_digests" not in provenance and finished < after:
        return None
    code = str(provenance["code"])
    if "root" not in provenance:
        # The digests are those under each version of Python. Any other is of edited code.
        is_released = code in FIRST_RELEASE["stages"][provenance["stage"]]["code"]
        code = _VERSION if is_released else f"{_VERSION}+{code}"
    digest_of = content_digest if "dependencies" in provenance else sampled_digest
    made = {relative(call.root, path): digest_of(Path(path)) for path in outputs}
    inputs = provenance.get("input_digests", inputs)
    return Record(
        call.id, code, inputs, made, finished, dependencies=provenance.get("dependencies")
    )


def migrated(
    record: Record,
    call: Call,
    outputs: list[str],
    renamed: Mapping[str, str],
    data_dir: Path | None,
) -> Record:
    """An earlier release's record in today's terms. `renamed` has today's digests of its inputs."""
    provenance = stamped_provenance(Path(outputs[0])) or {}
    # The stamp is believed before the record, which `--touch` may have given other settings.
    if _stage_of(provenance) == call.stage:
        is_same = _is_stamp_of(provenance, call, data_dir)
    else:
        is_same = record.call in (call.id, earlier_id(call, data_dir))
    made = dict(record.outputs)
    for path in filter(Path.exists, map(Path, outputs)):
        if made.get(name := relative(call.root, str(path))) == sampled_digest(path):
            made[name] = content_digest(path)
    return replace(
        record,
        call=call.id if is_same else "another",
        inputs={path: renamed.get(old, old) for path, old in record.inputs.items()},
        outputs=made,
        renamed={old: made[path] for path, old in record.outputs.items() if old != made[path]},
        dependencies=_stamped_dependencies(provenance),
    )


def earlier_id(call: Call, data_dir: Path | None) -> str:
    return digest(
        portable([call.stage, call.arguments, earlier_contents(call, data_dir)], call.root)
    )


def earlier_contents(call: Call, data_dir: Path | None) -> list[str]:
    arguments = validated(call.stage, call.arguments)
    contents = contents_of(arguments, Path(call.root), data_dir, sampled_digest)
    return sorted(contents) if call.stage in FIRST_RELEASE["fields"] else contents


def sampled_digest(path: Path) -> str:
    return content_digest(path, _sampled_checksum)


def doubts_about(call: Call, output: str, finished: float) -> set[str]:
    """What may be wrong with a result, unnoticed by the earlier release that made it."""
    doubts = {f"{file} was written after its results" for file in written_since(call, finished)}
    if "endpoint" in call.arguments.get("policy", {}) and Path(output).exists():
        from steplens.models.engines.served import is_suspect

        cap = call.arguments["max_tokens"]
        if any(is_suspect(trace, cap) for trace in read_traces([Path(output)])):
            doubts.add(f"{output} holds traces that a server's fault may have cut short")
    version = (stamped_provenance(Path(output)) or {}).get("packages", {}).get("transformers")
    if version and Version(version) < Version("5.27") and facts_of(call.stage).gpu:
        for checkpoint in _checkpoints(call):
            with suppress(InputError):
                if read_config(checkpoint).get("attn_logit_softcapping"):
                    doubts.add(f"transformers {version} may have run {checkpoint.name} uncapped")
    return doubts


def written_since(call: Call, moment: float) -> list[Path]:
    """The large files of the user's models that were written later, which samples may not show."""
    folders = [Path(each.name).expanduser() for each in _checkpoints(call)]
    own = [path for path in folders if path.is_dir() and not path.is_relative_to(call.root)]
    files = ((file, file.stat()) for folder in own for file in visible_files(folder))
    return [
        file for file, stat in files if stat.st_size > _SAMPLED_ABOVE and stat.st_mtime > moment
    ]


def as_first_release(provenance: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """As that release would have stated it, which names the progress and traces that it saved."""
    for name, released in FIRST_RELEASE["stages"].items():
        if (released["stage"], _VERSION) == (provenance.get("stage"), provenance.get("code")):
            packages = {**provenance["packages"], "steplens": "0.1.0"}
            for code in released["code"]:
                yield {**provenance, "stage": name, "code": code, "packages": packages}


def libraries(packages: Mapping[str, str]) -> dict[str, str]:
    """Without steplens itself, for which the result versions stand."""
    return {name: version for name, version in packages.items() if name != "steplens"}


def stored_examples(root: Path, reference: str) -> list[tuple[list[Any], list[float]]]:
    """Some inputs of a function scorer with its rewards, from the first scores that it gave."""
    for file in sorted(root.glob("scores/*/*/[!.]*.parquet")):
        provenance = stamped_provenance(file) or {}
        arguments = portable(provenance.get("arguments", {}), provenance.get("root", ""))
        if (arguments.get("prm") or {}).get("function") != reference:
            continue
        with suppress(InputError, OSError):
            by_trace = (
                read_table(file).sort("step").rows_by_key(["problem_id", "sample"], named=True)
            )
            paths = [root / path.partition("/")[2] for path in arguments["traces"]]
            examples = []
            for trace in islice(read_traces(paths), 0, None, len(by_trace) // MOST_EXAMPLES + 1):
                solution, rows = solution_of(trace), by_trace.get((trace.problem_id, trace.sample))
                if rows:
                    examples.append(
                        ([solution.problem, solution.steps], [r["reward"] for r in rows])
                    )
            return examples
    return []


def snakemake_note(output: str) -> Path:
    return Path(".snakemake", "metadata", urlsafe_b64encode(output.encode()).decode())


def forget_earlier_command(output: str) -> None:
    """Without our profile, Snakemake would rerun a current job because its command has changed."""
    note = snakemake_note(output)
    with suppress(OSError):
        if b" -m steplens.runner.dispatch " not in note.read_bytes():
            note.unlink()


def modified_at(path: Path) -> float:
    return timestamp_file(path).stat().st_mtime


def timestamp_file(path: Path) -> Path:
    """Snakemake dates a folder by a file in it."""
    inner = path / ".snakemake_timestamp"
    return inner if inner.exists() else path


def _stage_of(provenance: Mapping[str, Any]) -> str | None:
    stage = provenance.get("stage")
    return stage if "root" in provenance else FIRST_RELEASE["stages"].get(stage, {}).get("stage")


def _is_stamp_of(provenance: Mapping[str, Any], call: Call, data_dir: Path | None) -> bool:
    if _stage_of(provenance) != call.stage:
        return False
    folder = re.match(r"results/[^/]+", "".join(provenance["inputs"][:1]))
    root = provenance.get("root", folder[0] if folder else call.root)
    contents = call.contents if "dependencies" in provenance else earlier_contents(call, data_dir)
    theirs = _stated(provenance["arguments"], root), provenance["contents"]
    return theirs == (_stated(call.arguments, call.root), contents)


def _stated(arguments: Mapping[str, Any], root: str) -> dict[str, Any]:
    own = without_addresses(portable(arguments, root))
    return {name: value for name, value in own.items() if value is not None}


def _stamped_dependencies(provenance: Mapping[str, Any]) -> dict[str, str]:
    """All that an earlier release's stamp tells of them, by the names that they have today."""
    if not provenance:
        return {}
    found = {name: own.partition("+")[0] for name, own in provenance["packages"].items()}
    on_gpu = provenance["on_gpu"]
    found["device"] = "gpu" if on_gpu else "cpu"
    automatic = {
        "dtype": "bfloat16" if on_gpu else "float32",
        "engine": "vllm" if on_gpu and "vllm" in found else "transformers",
    }
    for name, usual in automatic.items():
        stated = provenance["runtime"].get(name, "auto")
        found[f"runtime.{name}"] = usual if stated == "auto" else stated
    for model in filter(None, map(provenance.get, ("policy", "prm", "reader", "base"))):
        if model.get("revision"):
            found[f"the commit of {model['name']}"] = model["revision"][:12]
    origin = provenance.get("import", {}).get("origin", {})
    if re.fullmatch(r"[0-9a-f]{40}", origin.get("revision", "")):
        found[f"the commit of the dataset {origin['source']}"] = origin["revision"][:12]
    return found


def _finished_at(output: str) -> float:
    """Release aa44a98 stamped no digests of inputs, so only times tell what was made from what.

    Snakemake's own note of the time outlasts a copy or a `touch`.
    """
    try:
        return float(json.loads(snakemake_note(output).read_bytes())["endtime"])
    except (OSError, ValueError, KeyError, TypeError):
        return modified_at(Path(output))


def _checkpoints(call: Call) -> list[Checkpoint]:
    values = walk(validated(call.stage, call.arguments))
    return [value for value in values if isinstance(value, Checkpoint)]


def _sampled_checksum(file: Path) -> str:
    stat = file.stat()
    is_large = stat.st_size > _SAMPLED_ABOVE
    return _samples_of(file, stat.st_size, stat.st_ctime_ns) if is_large else checksum(file)


@cache
def _samples_of(file: Path, size: int, changed: int) -> str:
    sampled = hashlib.sha256(str(size).encode())
    with file.open("rb") as handle:
        for sample in range(_SAMPLES):
            handle.seek((size - _SAMPLE_BYTES) * sample // (_SAMPLES - 1))
            sampled.update(handle.read(_SAMPLE_BYTES))
    return sampled.hexdigest()
