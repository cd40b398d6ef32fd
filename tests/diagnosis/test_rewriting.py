import json
import re

import pytest

from steplens.core.records import Solution
from steplens.diagnosis.injection import inject_error
from steplens.diagnosis.variants import FORMS, Habits, plan_trials

BY_NAME = {form.name: form for form in FORMS}
THIN = "\N{THIN SPACE}"


@pytest.mark.parametrize(
    ("step", "wrong"),
    [
        ("Then 3+4 = 7", "Then 3+4 = 6"),
        ("2*5 = 10, and 10 - 3 = 7 eggs in 2 days.", "2*5 = 10, and 10 - 3 = 6 eggs in 2 days."),
        ("$9 \\times 200 = \\$1,800$.", "$9 \\times 200 = \\$1,801$."),
        ("\\frac{6}{4} = **1.5**.", "\\frac{6}{4} = **1.4**."),
        ("3 eggs − 5 eggs = −2", "3 eggs − 5 eggs = −1"),
        ("Let x = 5.", None),
        ("Let 2x + 3 = 7.", None),
        ("Given x + 2 * 3 = 7", None),
        ("So x = 2 + 3 = 5", "So x = 2 + 3 = 4"),
        ("So \\boxed{4}", None),
        ("3 + 4 is what I need.\nx = 2", None),
    ],
)
def test_an_error_changes_the_last_result_and_nothing_else(step, wrong):
    assert inject_error(step) == wrong


@pytest.mark.parametrize(
    ("name", "plain", "styled"),
    [
        ("spaced operators", "3+4=7", "3 + 4 = 7"),
        ("double spaces", "so 3+4", "so  3+4"),
        ("line breaks", "Add them. So 3+4 = 7", "Add them.\nSo 3+4 = 7"),
        ("no-break spaces", "3+4 = 7", "3+4\xa0=\xa07"),
        ("multiplication sign", "3 * 4 = 12", "3 × 4 = 12"),
        ("full stop", "3+4 = 7", "3+4 = 7."),
        ("opening comma", "So 3+4 = 7", "So, 3+4 = 7"),
        ("bold", "1+2 = 3 and 3+4 = 7.", "1+2 = 3 and 3+4 = **7**."),
        ("bullet", "Add: 3+4 = 7", "- Add: 3+4 = 7"),
        ("maths delimiters", "So 3.5 + 4 = 7.5.", "So \\(3.5 + 4 = 7.5\\)."),
        ("Wait,", "The sum is 3+4 = 7", "Wait, the sum is 3+4 = 7"),
        ("Alternatively,", "Janet has 3+4 = 7", "Alternatively, Janet has 3+4 = 7"),
        ("Hmm,", "x = 3+4 = 7", "Hmm, x = 3+4 = 7"),
        ("Let me double-check.", "So 3+4 = 7", "Let me double-check. So 3+4 = 7"),
        ("… Let me double-check that.", "3+4 = 7.", "3+4 = 7. Let me double-check that."),
    ],
)
def test_a_form_is_added_and_removed(name, plain, styled):
    form = BY_NAME[name]
    assert form.add(plain) == styled
    assert form.remove(styled) == plain
    assert form.add(styled) == styled
    assert form.remove(plain) == plain


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("maths delimiters", "She pays $3 + $4 = $7."),
        ("bold", "2**3 + 2**2 = 12"),
        ("bullet", "- 3 + 4 = 1"),
        ("Wait,", "Waiting costs 3+4 = 7"),
    ],
)
def test_what_only_looks_like_a_form_stays(name, step):
    assert BY_NAME[name].remove(step) == step


def test_no_rewrite_of_a_real_step_changes_a_number_or_a_sign(shared_data):
    rows = json.loads((shared_data / "steps" / "processbench_gsm8k.json").read_text())
    steps = [step for row in rows for step in row["steps"] if inject_error(step)]
    assert len(steps) > 800

    def content(text):
        return re.findall(r"\d+(?:[.,]\d+)*|[+/=]", text.replace("÷", "/"))

    for form in (*FORMS, *Habits(steps).forms()):
        for edit in (form.add, form.remove):
            assert all(content(edit(step)) == content(step) for step in steps), form.name


def test_a_policys_mark_is_found_and_put_where_the_policy_puts_it():
    habits = Habits([f"Then 1+2 ={THIN}3", "Then 2+2 = 4", "90° is ½ of π"] * 5 + ["once —"])
    (form,) = habits.forms()
    assert (form.name, form.family) == ("U+2009 thin space", "whitespace")
    assert form.add("Then 4+4 = 8 apples") == f"Then 4+4 ={THIN}8 apples"
    assert form.remove(f"1+2 ={THIN}3") == "1+2 = 3"
    assert habits.is_native("Then 4+4 = 8", form.add("Then 4+4 = 8"))
    assert not habits.is_native("Then 4+4 = 8", "Then 4+4 = 8.")


def test_an_ornament_is_removed_and_added_once():
    (form,) = Habits(["1+2 = 3 ✓", "2+2 = 4 ✓"]).forms()
    assert form.remove("1+2 = 3 ✓") == "1+2 = 3"
    (form,) = Habits(["1+2 = 3✓", "2+2 = 4✓"]).forms()
    assert form.add("5+1 = 6") == "5+1 = 6✓"


def test_a_rare_rewrite_gets_its_steps_and_problems_take_turns():
    solutions = [
        Solution(f"problem {n}", ["No sum here", *["1+2 = 3"] * 9, "Wait, 2+2 = 4"])
        for n in range(6)
    ]
    forms = [BY_NAME["Wait,"]]
    trials = plan_trials(solutions, forms, Habits([]), 6, seed=0)
    found = [
        (trial.number, variant)
        for trial in trials
        for variants in trial.variants.values()
        for variant in variants
    ]
    removed = [variant for _, variant in found if variant.direction == "remove"]
    assert [(each.right, each.wrong) for each in removed] == [("2+2 = 4", "2+2 = 3")] * 6
    added = [number for number, variant in found if variant.direction == "add"]
    assert len(added) == 6
    assert len(set(added)) >= 4
