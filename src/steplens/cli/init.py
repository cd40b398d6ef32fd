"""`steplens init`: a commented study for one's own models or trace files."""

import json
import re
import shlex
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING, Annotated, Any, get_args
from urllib.parse import quote

import typer

from steplens.cli import options
from steplens.config.audit import Probes, Sae
from steplens.config.guidance import Generation, Search
from steplens.config.load import presets, yaml_text
from steplens.config.packaged import packaged_studies
from steplens.config.reflection import Steering
from steplens.config.repairs import Method
from steplens.config.study import Study, suggest
from steplens.errors import InputError

if TYPE_CHECKING:
    from steplens.api.draft import Draft

_DEFAULT = Path("config.yaml")
_EXAMPLE_POLICIES = ["r1-distill-qwen-1.5b", "qwen2.5-math-1.5b-instruct"]
_EXAMPLE_PRMS = ["qwen2.5-math-prm-7b"]
_EXAMPLE_DATASETS = ["math500"]
_SCHEMA_LINE = "# yaml-language-server: $schema={}\n"
_TAKES_PRESETS = {"datasets": "Dataset", "policies": "Policy", "prms": "Prm"}


@options.with_option_groups
def init(
    file: Annotated[Path, typer.Argument(help="The study file to write.")] = _DEFAULT,
    traces: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="One model's recorded responses. Repeatable."),
    ] = None,
    policy: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help=f"{options.POLICY_HELP} Repeatable.")
    ] = None,
    prm: options.Prms = None,
    scores: options.Scores = None,
    scale: options.Scale = None,
    dataset: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Problems for --policy: a preset or a file. Repeatable."),
    ] = None,
    kind: Annotated[
        str | None, typer.Option(help="reasoning or standard, for policies without a preset.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="The study's folder under results/.")] = None,
    template: Annotated[
        str | None,
        typer.Option("--from", metavar="STUDY", help="Copy a packaged study, such as prm-ood."),
    ] = None,
    join: options.Join = False,
    *,
    weights: options.Weights,
    reading: options.Reading,
) -> None:
    """Write a commented study, and its JSON Schema for editors. Never overwrites a file.

    Files of --traces are read at once, with the options of `steplens import`. Without --traces
    and --policy, the study is an example with published models.
    """
    # Imported here, so that `--help` and the other commands do not wait for Arrow.
    from steplens.api.draft import Draft, safe_name
    from steplens.importing.cache import shared_reading
    from steplens.importing.folders import model_sources

    if file.exists() or file.is_symlink():
        raise InputError(f"{file}: exists already; name another, as in `steplens init other.yaml`")
    if not traces and (scores or scale):
        raise InputError("--scores and --scale describe a column of --traces; give such a file")
    if not traces and (reading.column or reading.problems or reading.where or reading.encoding):
        raise InputError("--column, --problems, --where and --encoding describe --traces; give one")
    name = name or ("my-study" if file.name == _DEFAULT.name else safe_name(file.stem))
    schema = file.with_suffix(".schema.json")
    if template is not None:
        if traces or policy or prm or dataset or kind or weights.settings():
            raise InputError("--from copies a whole study; add models and data by editing the copy")
        text = copied_text(name, template, shlex.quote(str(file)), quote(schema.name))
        _write(file, text, schema, name)
        return
    if not traces and not policy:
        policy, prm = _EXAMPLE_POLICIES, prm or _EXAMPLE_PRMS
    if dataset and not policy:
        raise InputError("--dataset is for --policy; the golds of --traces come from --problems")
    draft, style = Draft(), reading.style()
    for each in prm or []:
        draft.add_prm(each, **weights.settings())
    for each in policy or []:
        draft.add_policy(each, kind)
    with shared_reading():
        for source in model_sources(map(reading.source, traces or []), join=join):
            draft.add_traces(source, style, kind)
        draft.add_scores(scores or [], scale)
    for each in dataset or ([] if traces else _EXAMPLE_DATASETS):
        draft.add_dataset(each)

    _write(file, study_text(name, draft, quote(schema.name)), schema, name)


def _write(file: Path, text: str, schema: Path, name: str) -> None:
    from steplens.api.draft import checked_study

    checked_study(text)
    _create(file, text)
    if not schema.exists():
        _create(schema, json.dumps(study_schema(), indent=2) + "\n")
    chosen = "" if file == _DEFAULT else f" --configfile {shlex.quote(str(file))}"
    print(f"Wrote {file}. Next:")
    print(f"  steplens doctor{chosen}  # checks the models and data")
    print(f"  steplens plan{chosen}    # estimates the cost")
    print(f"  steplens run{chosen}     # writes results/{name}/report.html")


def _create(file: Path, text: str) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("x", encoding="utf-8") as handle:
            handle.write(text)
    except OSError as error:
        raise InputError(f"{file}: cannot be written ({error.strerror}); name another") from error


def study_text(name: str, draft: "Draft", schema_file: str) -> str:
    prms, generates = bool(draft.prms), bool(draft.generating)
    steers = "reasoning" in draft.generating
    calls = any("scores" not in entry for entry in draft.prms.values())
    weights = any(not entry.keys() & {"scores", "function"} for entry in draft.prms.values())
    # A vote of as many samples as a search has candidates costs about as many tokens.
    generation = Generation(samples=Search().candidates)
    blocks = [
        _SCHEMA_LINE.format(schema_file)
        + "# Paths are relative to the folder in which steplens is run.\n"
        + _block("Results go to results/<study>/.", study=name, seed=0),
        _block(
            "Problems with gold answers. `limit: 50` under one makes a quick trial.",
            datasets=draft.datasets,
        ),
        _block(
            "Whose solutions are studied: a preset, a `model` (hub name or folder) or recorded\n"
            "`traces`. `kind` is reasoning or standard.",
            policies=draft.policies,
        ),
        _block(
            "Reward models: a preset, a `model` with its `layout`, a `function`, a judge's\n"
            "`endpoint`, or the column of recorded `scores`.",
            prms,
            prms=draft.prms or {"my-prm": {"preset": "qwen2.5-math-prm-7b"}},
        ),
        _block(
            "Traces per problem and their length, for policies with weights. With as many samples\n"
            "as a search has candidates, it is set against a vote of equal cost.",
            generates,
            generation=generation.model_dump(include={"samples", "max_tokens"}),
        ),
        "# Each section below is a branch of the workflow, which runs if it is present.\n",
        _block(
            "Does guiding each step by a PRM raise accuracy? Needs a policy with weights.",
            calls and generates,
            search=Search().model_dump(include={"candidates"}),
        ),
        _block("Do context, formatting or reflection mislead a PRM?", calls, diagnosis=True),
        _block(
            "At which layer is a PRM's reward decided?",
            weights,
            probes=Probes().model_dump(include={"steps"}),
        ),
        _block(
            "Which of a PRM's features prefer reasoning traces? Needs policies of both kinds.\n"
            "This size is the paper's and the costliest part of a study: see `steplens plan`.",
            False,
            sae={"layers": [0], **Sae().model_dump(include={"latents", "tokens"})},
            features=True,
        ),
        _block(
            "Which repair of a PRM helps? Judged by `search`, or else by best-of-N.",
            False,
            repairs={"methods": list(get_args(Method))},
        ),
        _block(
            "Where does a reasoning policy decide to reflect, and what does turning that down\n"
            "save? `random` is the control. Recorded traces need a `reader`.",
            steers,
            reflection=True,
            steering={
                "betas": Steering().betas,
                "methods": ["direction", "random"],
                "control_betas": [0.2],
            },
        ),
    ]
    return "\n".join(blocks)


def copied_text(name: str, packaged: str, file: str, schema_file: str) -> str:
    """The packaged study under another name. The commands in its comments come to name `file`."""
    studies = packaged_studies()
    if packaged not in studies:
        raise InputError(f"--from {packaged}: is no packaged study; {suggest(packaged, studies)}")
    text = studies[packaged].read_text(encoding="utf-8").replace(f"studies/{packaged}.yaml", file)
    renamed = re.sub(r"(?m)^study: .*\n", lambda _: yaml_text({"study": name}), text)
    return _SCHEMA_LINE.format(schema_file) + renamed


def _block(comment: str, active: bool = True, /, **values: Any) -> str:
    text = yaml_text(values)
    return indent(comment, "# ") + "\n" + (text if active else indent(text, "# "))


def study_schema() -> dict[str, Any]:
    """pydantic describes a study after its presets and short forms were spelt out. Add those."""
    schema = Study.model_json_schema()
    parts, keys = schema["$defs"], schema["properties"]
    for section, name in _TAKES_PRESETS.items():
        part = parts[name]
        preset = {"enum": list(presets(section)), "description": "Other keys override its values."}
        part["properties"]["preset"] = preset
        if required := part.pop("required", None):
            part["anyOf"] = [{"required": required}, {"required": ["preset"]}]
        parts[name] = {"anyOf": [part, preset]}
    # A number in `where` is compared as text.
    parts["Source"]["properties"]["where"]["additionalProperties"]["anyOf"] += [{"type": "number"}]
    parts["Source"] = {"anyOf": [parts["Source"], {"type": "string", "description": "A path."}]}
    for key in keys.values():
        if any("$ref" in choice for choice in key.get("anyOf", [])):
            key["anyOf"].append({"type": "boolean"})
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
