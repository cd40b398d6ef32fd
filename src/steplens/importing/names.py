"""The usual names of columns, by role."""

import re
import shlex
from functools import lru_cache

# Each role has tiers. A later tier is looked at only if no column is in an earlier one, as it
# holds something looser: a `prompt` is the question with instructions, a `solution` is the gold
# with its derivation. Columns of one tier are never ranked against each other.
_TIERS = {
    "problem": [
        "problem question problem_text question_text problem_statement",
        "prompt query instruction input user user_prompt prompt_text",
        "model_input formatted_prompt contents.parts",
    ],
    "response": [
        "response responses output outputs completion completions generation generations resps "
        "model_response model_responses model_response_raw raw_response full_response "
        "response_text response_tail model_output model_outputs raw_output output_text "
        "model_answer model_solution model_generation llm_response llm_output llm_answer "
        "generated_text generated_texts generated_response generated_responses "
        "generated_solution trace traces reply assistant assistant_response "
        "message.content choices.text outputs.text completions.text responses.text "
        "generations.text samples.text",
        "prediction predictions samples",
        "steps",
    ],
    "thinking": [
        "thinking thought thoughts reasoning reasoning_content reasoning_trace thinking_content "
        "reasoning_text thinking_text reasonings"
    ],
    "finish": ["finish_reason finish_reasons finish done_reason", "stop_reason"],
    "tokens": [
        "completion_tokens output_tokens generated_tokens response_tokens num_completion_tokens "
        "num_output_tokens num_generated_tokens total_generated_tokens eval_count",
        "tokens num_tokens n_tokens token_count token_counts",
    ],
    "gold": [
        "gold gold_answer golden_answer ground_truth ground_truth_answer gt gt_answer target "
        "reference reference_answer expected expected_answer correct_answer true_answer want "
        "gts",
        "answer answers final_answer",
        "solution gt_solution reference_solution ground_truth_solution",
    ],
    "options": ["options choices answer_choices answer_options endings multiple_choice_targets"],
    "correct": ["correct is_correct correctness"],
    "model": ["model model_name model_id model_version llm generator checkpoint"],
    "step": ["step global_step training_step train_step trainer_step", "checkpoint ckpt"],
    "multiple_answers": ["multiple_answers is_multiple_answer"],
    "unit": ["unit units"],
    "abs_tol": ["abs_tol atol"],
    "rel_tol": ["rel_tol rtol"],
    "tests": ["tests test_list"],
    "test_setup": ["test_setup test_setup_code test_imports"],
    "id": ["custom_id", "unique_id", "problem_id question_id prompt_id task_id", "id"],
    "steps": ["steps completions"],
    "labels": ["labels step_labels"],
    "first_error": ["label first_error first_error_step first_error_index first_wrong_step"],
}
ROLES = [*_TIERS, "rows"]


_OF_MODEL = r"model|pred|extract|pars|llm|generat|response|output|completion|given|student|\bmaj"
_OF_GOLD = r"gold|truth|\bgts?\b|\bref\b|reference|expect|target|canonical|official|oracle"
_JUDGE = r"judge|grader|critic|verifier|feedback|annotat|review"
_NEVER = "(?!)"
# For each kind, the words that hint at it and those that speak against it.
_HINTS = {
    "response": (
        r"respon|output|completion|generat|\braw\b|\bfull\b|reply|trace|rollout",
        _OF_GOLD,
    ),
    "gold": (
        rf"{_OF_GOLD}|answer|\bans\b|label|solution\b|\bkey\b",
        rf"{_OF_MODEL}|{_JUDGE}|\bis\b",
    ),
    "extracted": (
        r"extract|parsed|\bpred(?:s|iction|ictions|icted)?$|\bgot$"
        r"|(?:pred\w*|model) answers?$|filtered",
        rf"{_OF_GOLD}|\b(?:ok|is|method|success\w*|fail\w*)\b",
    ),
    "correct": (
        r"correct(?:ness)?$|\bacc\b|accuracy|exact match|\bem$"
        r"|pred ok|\bsolved$|is right|math verify",
        rf"{_JUDGE}|incorrect|format|\b(?:maj\w*|any|mean|avg|num|n|prm|rm|steps?)\b",
    ),
    "reward": (r"reward|score|\bpass|success|grade|verdict|\beval|format|\bok\b|valid", _NEVER),
    "thinking": (r"think|thought|\bcot\b|reasoning|scratch", rf"{_OF_GOLD}|{_JUDGE}"),
    "step": (r"\b(?:iter|iteration|update|epoch|episode|ckpt|checkpoint)\b", r"num|max|count"),
    "score": (r"reward|score|\b(?:[op]?rm|logit|value)\b", r"token|model|name"),
    "judge": (_JUDGE, _NEVER),
    "prompt": (r"prompt|question|problem|input|query|system|instruction", r"respon|completion"),
    "tokens": (r"\blen(?:gth)?s?\b|tok|eval count", r"char|word"),
    "cut": (
        r"truncat|cut ?off|clipped|overlong|incomplete|unfinished|(?:hit|reach|exceed|stopped).*"
        r"(?:max|limit|len|cap)|(?:max|limit|len).*(?:hit|reach|exceed)",
        r"\b(?:not|no|non|mask|allow\w*)\b|truncation side",
    ),
    "finished": (r"finish|complete|terminat|\bended|\beos\b|stop|\bdone\b", _NEVER),
}
VERDICTS = ("correct", "extracted", "reward")
SHORT = 60
"""The characters below which a text is a bare answer, and no response."""


@lru_cache(maxsize=4096)
def normal(name: str) -> str:
    """`Model Answer`, `modelAnswer` and `model_answer` are one name."""
    return re.sub(r"#\d+$|[^\w.]|_", "", name).lower()


_RANKS = {
    role: {normal(name): rank for rank, tier in enumerate(tiers) for name in tier.split()}
    for role, tiers in _TIERS.items()
}
# A document's own `model` or `options` does not make it a row.
_NO_SIGN = ("model", "options", "correct", "tokens", "step")
_KNOWN = {"messages", "text"}.union(
    *(ranks for role, ranks in _RANKS.items() if role not in _NO_SIGN)
)


@lru_cache(maxsize=4096)
def tier(role: str, path: tuple[str, ...]) -> int | None:
    """The tier in which the end of a nested column's name stands for a role."""
    ranks = _RANKS[role]
    return ranks.get(normal(path[-1]), ranks.get(".".join(map(normal, path[-2:]))))


def suggests(kind: str, column: tuple[str, ...]) -> bool:
    """Whether a name hints at a kind of content, which only its cells can confirm."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", " ".join(column)).lower()
    hint, unless = _HINTS[kind]
    return bool(re.search(hint, words)) and not re.search(unless, words)


def may_respond(column: tuple[str, ...]) -> bool:
    """Whether nothing in a name says that it holds something else than the model's responses."""
    is_other = any(suggests(kind, column) for kind in ("gold", "judge", "prompt"))
    return not is_other and tier("thinking", column) is None


def may_end(column: tuple[str, ...], response: tuple[str, ...]) -> bool:
    """Whether a column may say how a response ended. A grade must never decide a grade."""
    is_other = any(suggests(kind, column) for kind in ("judge", "prompt", "gold", *VERDICTS))
    is_rivals = len(response) > 1 and column[0] != response[0] and column[1:]
    return not (is_other or is_rivals)


def is_known(name: str) -> bool:
    return normal(name) in _KNOWN


@lru_cache(maxsize=4096)
def names_a_problem(name: str) -> bool:
    return tier("problem", (name,)) is not None


def how_to_name(role: str, column: str) -> str:
    return (
        f"choose one, as in --column {shlex.quote(f'{role}={column}')} "
        f"(in a study: `columns: {{{role}: {column!r}}}`)"
    )
