import ast
import json
import re
import unicodedata

import pytest

from steplens.core.steps import bare_step, spans, step_ends
from steplens.models.scorers.normalise import normalise


def steps_of(text):
    return [bare_step(text[start:end]) for start, end in spans(step_ends(text))]


@pytest.mark.parametrize(
    ("step", "plain"),
    [
        ("3+4 =\u202f2", "3+4 = 2"),
        ("so\u00a0x\u200b  is\u2009 5  \nand y", "so x is 5\nand y"),
        ("x − 2 = 3–1 … it’s “five”", 'x - 2 = 3-1 ... it\'s "five"'),
        ("２＋３＝５", "2+3=5"),
        ("e\u0301", "é"),
        ("### Step 2: **Add** the *two* parts", "Step 2: Add the two parts"),
        ("**Answer:** **5**, or **\\boxed{5}**", "Answer: 5, or \\boxed{5}"),
        ("---\n• First part", "- First part"),
        ("Wait—that works!!! Or?? Hmm.....", "Wait - that works! Or? Hmm..."),
        ("2 + 3 = 5 ✔️ 🎉", "2 + 3 = 5"),
    ],
)
def test_decoration_goes(step, plain):
    assert normalise(step) == plain


@pytest.mark.parametrize(
    "step",
    [
        "x² + a₁ ≤ ½ π × √2 in ℝ, and f′(x) = 5°",
        "2**3**2 and x**2 + y**2 and a ** b ** c and (a)**2 + (b)**2",
        "2*x*y and a *b* c and z^* w^*",
        "f(**first, **second)",
        "7!! = 105 and n!! and (2n)!!",
        "that is 5—3 of them",
        "1，200",
        "n = 2 ✓\nn = 3 ✗",
        "n = 2: ✓",
        "#### 18",
        "# a comment",
        "- outer\n    - inner\n\\[\n  \\frac{a_1}{b} \\\\ \\,\n\\]",
        "words = text.split('  ') + [\"a\u00a0**b**\"] and `x  =  1`",
        "for x in xs:\n    y  = x  # **aligned**",
        "end  of  code\n```",
        "---",
        "</think>",
    ],
)
def test_meaning_stays(step):
    assert normalise(step) == step


@pytest.mark.filterwarnings("ignore:.*invalid escape sequence")
def test_real_programs_keep_their_syntax_tree_when_read_step_by_step(shared_data):
    rows = map(json.loads, (shared_data / "problems/mbpp.jsonl").read_text().splitlines())
    for row in rows:
        # One line a step is the hardest case: no step shows that it is code.
        lines = [bare_step(line) for line in row["code"].splitlines() if line.strip()]
        before, after = ("\n".join(each) for each in (lines, map(normalise, lines)))
        assert ast.dump(ast.parse(after)) == ast.dump(ast.parse(before))


@pytest.mark.parametrize(
    ("model", "column"),
    [("qwq-32b", "model_answer"), ("deepseek-r1", "deepseek-reasoner (question)")],
)
def test_real_steps_keep_every_word_number_and_operator(shared_data, model, column):
    def content(text):
        text = unicodedata.normalize("NFC", re.sub(r"\*\*|-{3,}", "", text))
        signs = (c for c in text.replace("−", "-").replace("–", "-") if c not in "—•")
        kept = "".join(c for c in signs if c.isalnum() or c in "+-*/^_=<>≤≥≠×÷√()[]{}\\$%|")
        return re.sub(r"(?<=[^\W\d]{2})-(?=[^\W\d]{2})", "", kept)

    rows = json.loads((shared_data / f"traces/reasoning/mip_math500_{model}.json").read_text())
    steps = [step for row in rows for step in steps_of(row[column])]
    changed = {step: plain for step in steps if (plain := normalise(step)) != step}
    assert len(changed) > 100
    for step, plain in changed.items():
        assert content(plain) == content(step)
        assert normalise(plain) == plain
