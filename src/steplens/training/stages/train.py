"""The stages that train a policy and a PRM, and how training is saved and resumed."""

import time
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from steplens.config.models import Checkpoint, Prompt, Scoring, Style
from steplens.config.training import Training
from steplens.core.formats import stamp
from steplens.core.stats.seeds import derive_seed
from steplens.core.storage import read_solutions, read_traces
from steplens.models.hub import pin
from steplens.runner.costs import Cost, Estimator, PlannedJob
from steplens.runner.job import Job, partial_name, publish
from steplens.runner.stage import Stage

if TYPE_CHECKING:
    from steplens.models.training.examples import Examples
    from steplens.models.training.trainer import Trainer


def _training_cost(plan: Estimator, job: PlannedJob) -> Cost:
    return plan.training(job, job.arguments["training"])


@Stage(id="train.policy", version=1, gpu=True, minutes=12 * 60, cost=_training_cost)
def train_policy(
    job: Job,
    *,
    corpora: list[Path],
    training: Training,
    base: Checkpoint | None,
    prompt: Prompt,
    style: Style,
    seed: int,
) -> None:
    """Train a policy to write the traces of its corpora."""
    from steplens.models.codec import Codec
    from steplens.models.training.examples import policy_examples
    from steplens.models.training.start import from_base, from_scratch

    if base is not None:
        model, tokenizer = from_base(base, job.runtime, training.top_blocks)
    else:
        assert training.scratch is not None
        texts = (text for trace in read_traces(corpora) for text in (trace.problem, trace.text))
        wording = [prompt.system or "", prompt.user.replace("{problem}", "")]
        model, tokenizer = from_scratch(training.scratch, chain(wording, texts), seed)
    context = model.config.max_position_embeddings
    codec = Codec(tokenizer, prompt, style, context, frozenset([tokenizer.eos_token_id]))
    examples = policy_examples(read_traces(corpora), codec, training.max_tokens)
    _train_and_save(job, model, tokenizer, examples, training, base, seed)


@Stage(id="train.prm", version=1, gpu=True, minutes=12 * 60, cost=_training_cost)
def train_prm(
    job: Job,
    *,
    corpora: list[Path],
    training: Training,
    base: Checkpoint | None,
    system: str,
    seed: int,
) -> None:
    """Train a PRM on the step labels of its corpora, in the layout of the Qwen PRM."""
    from steplens.models.scorers.layouts import make_layout
    from steplens.models.training.examples import prm_examples
    from steplens.models.training.start import add_marker, from_base, from_scratch
    from steplens.models.training.trainer import add_reward_head

    if base is not None:
        model, tokenizer = from_base(base, job.runtime, training.top_blocks)
        add_marker(model, tokenizer)
    else:
        assert training.scratch is not None
        texts = (text for each in read_solutions(corpora) for text in (each.problem, *each.steps))
        model, tokenizer = from_scratch(training.scratch, chain([system], texts), seed)
    add_reward_head(model, derive_seed(seed, "head"))
    layout = make_layout(tokenizer, Scoring(system=system))
    context = model.config.max_position_embeddings
    examples = prm_examples(read_solutions(corpora), layout, context, training)
    _train_and_save(job, model, tokenizer, examples, training, base, seed)


def _train_and_save(
    job: Job,
    model: Any,
    tokenizer: Any,
    examples: "Examples",
    training: Training,
    base: Checkpoint | None,
    seed: int,
) -> None:
    import transformers

    from steplens.models.training.trainer import Trainer

    print(examples.summary())
    job.provenance["base"] = pin(base).model_dump() if base else None
    job.provenance["examples"] = {"used": len(examples.kept), "left_out": examples.left_out}
    trainer = Trainer(model, examples.kept, training, job.runtime, seed)
    train_resumably(job, trainer, training.steps)

    transformers.logging.disable_progress_bar()
    model.save_pretrained(job.output)
    tokenizer.save_pretrained(job.output)
    curve = pl.DataFrame(trainer.losses, ["token_loss", "label_loss"], orient="row")
    curve.fill_nan(None).with_row_index("step", 1).write_csv(job.output / "loss.csv")
    (job.output / "provenance.json").write_text(stamp("checkpoint", job.provenance))


def train_resumably(job: Job, trainer: "Trainer", steps: int) -> None:
    state = job.scratch / "state.safetensors"
    if state.exists():
        trainer.load_state(state)
        print(f"Resuming after step {len(trainer.losses)}")
    saved = time.monotonic()
    for _ in job.progress(trainer.steps(), steps - len(trainer.losses), "steps"):
        if time.monotonic() - saved >= job.runtime.checkpoint_seconds:
            trainer.save_state(partial_name(state))
            publish(partial_name(state), state)
            saved = time.monotonic()
