"""The sentences on repaired scorers give no all-clear that their rows do not hold."""

import pytest
from report.made_up import answers

NAMES = {"prm": "a", "policy": "p"}
NOTHING = NAMES | {"cue": "“so”", "confirmed": False, "causal": None, "effect": 0.0, "note": None}
NOTHING |= {"tried": 90, "problems": 40, "wrong_steps": 300, "errors": "injected"}
NOTHING |= {"detectable": 0.25}


@pytest.mark.parametrize(
    ("before", "after", "drop", "said"),
    [
        ({}, {}, 0.5, "raised a wrong step's reward by 0.25 would have been confirmed"),
        ({"tried": 0}, {}, 0.5, "a could not be searched for shortcuts on p"),
        ({}, {"confirmed": True, "causal": False, "effect": 0.8}, 0.5, "+0.80, not borne out"),
        ({}, {}, 0.0, "a is not shown to notice any error"),
    ],
)
def test_what_was_not_seen_is_not_called_absent(before, after, drop, said):
    repaired = NAMES | {"repair": "finetune"}
    kind = {"error": "result", "reach": 1.0, "steps": 300, "problems": 40}
    tables = {
        "shortcuts": [NOTHING | before],
        "repaired_shortcuts": [NOTHING | repaired | after],
        "repaired_sensitivity": [repaired | kind | {"drop": drop, "ci_low": drop}],
    }
    assert said in answers(**tables)
