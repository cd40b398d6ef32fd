"""Multiple choice: which option a response chooses, and whether it is the gold's."""

import pytest

from steplens.core.records import Problem, split_options, with_options

METALS = ["Iron", "Mercury", "Tin", "Mercury oxide", "E. coli"]
METAL = Problem(with_options("Which is liquid at 20 °C?", METALS), "B")
LENGTH = Problem(with_options("How long?", ["0.5 m", "2 m", r"$\sqrt{2}$ m", "12 m"]), "C")
AMC = r"How many? $\textbf{(A) } 6 \qquad \textbf{(B) } 18 \qquad \textbf{(C) } 27$"

STATED = [
    ("The answer is (B).", "B"),
    ("Answer: b", "B"),
    ("ANSWER: $B$", "B"),
    ("**Answer:** B", "B"),
    ("**Final Answer**\n\nB", "B"),
    ("The correct answer is **B**, which melts at -39 °C.", "B"),
    ("The correct answer is:\n\n**(B) Mercury**", "B"),
    ("The answer is option B.", "B"),
    ("The answer is A because it melts at 1538 degrees.", "A"),
    ("The answer is (C). (The unrounded figure is 231.9.)", "C"),
    ("Final Answer: D. heavier by a factor of 3", "D"),
    ("The answer is B (234 K).", "B"),
    ("The best choice is C.", "C"),
    ("The answer is B as its melting point is 234 K.", "B"),
    ("The answer is A although 5 is near.", "A"),
    ("The answer is B. Many think the answer is A.", "B"),
    ("(A) is wrong, (C) is wrong, so (B).", "B"),
    ("The answer is not A but B.", "B"),
    ("The answer, then, has to be <b>B</b>.", "B"),
    ("Ans: “B”", "B"),
    pytest.param("Answer: B." + " There are 3 reasons." * 200, "B", id="explained at length"),
    ("I'll go with C since 232 is low.", "C"),
    ("So (B) is correct.", "B"),
    ("It melts at -39, which corresponds to option B.", "B"),
    ("<answer>B</answer>", "B"),
    ('{"answer": "B", "confidence": 0.9}', "B"),
    ("答案是B", "B"),
    ("B", "B"),
    ("**B. Mercury**\n\nIt melts at -39 degrees.", "B"),
    (r"\boxed{\textbf{(B)}\ 39}", "B"),
    (r"\boxed{\text{B. Mercury}}", "B"),
    ("We find \\boxed{T < 293}.\n\n**Answer: B**", "B"),
    ("The current is \\boxed{0.4 \\text{ A}}.\n\nAnswer: C", "C"),
    ("The answer is B. As a check, \\boxed{234 < 293}.", "B"),
    ("The answer is A. Wait, that is solid. The answer is B.", "B"),
    ("The answer is B. If the answer is A, iron would flow.", "B"),
    ("The answer is B.\n\nA) Iron is solid.\nC) Tin is solid.", "B"),
    ("The answer is B, and A is solid.", "B"),
    ("\\boxed{B}\n\nChecking each option:\nA. solid\nB. liquid", "B"),
    ("Look at each option:\n(A) solid\n(B) liquid\n(C) solid\n\nTherefore B is correct.", "B"),
    ("The answer is B. The other answer choices:\nA. solid\nC. solid", "B"),
    ("The answer is B. Explanation of each answer:\nA. solid\nB. liquid", "B"),
    ("The answer is A or B.", "A, B"),
    ("Answer: (B), (C)", "B, C"),
    (r"\boxed{A} or \boxed{B}", "A, B"),
]
SPELLED = [
    (r"\boxed{\text{Mercury}}", "B"),
    ("The answer is mercury, at 20 degrees.", "B"),
    ("The answer is mercury oxide.", "D"),
    ("The answer is E. coli.", "E"),
    ("At 20 degrees only mercury flows.", "B"),
    ("The answer is A. Wait, no: \\boxed{\\text{Mercury}}", "B"),
    ("The answer is mercury or tin.", "B, C"),
]


@pytest.mark.parametrize(("text", "letter"), STATED + SPELLED)
def test_the_chosen_option(grader, text, letter):
    grade = grader.grade(METAL, text)
    assert (grade.answer, grade.correct) == (letter, letter == "B")


@pytest.mark.parametrize(("text", "letter"), STATED)
def test_a_letter_needs_no_options(grader, text, letter):
    assert grader.grade(Problem("", letter[0]), text).correct is (len(letter) == 1)


@pytest.mark.parametrize(
    ("text", "gold"),
    [
        ("Answer: A metal cannot be named.", "A"),
        ("Answer: I cannot tell.", "I"),
        ("The answer is not B.", "B"),
        ("Option B is wrong.", "B"),
        ("A) is solid.\nB) is liquid.\nC) is solid.", "C"),
        (r"\boxed{C = 5}", "C"),
        (r"\boxed{B^2}", "B"),
    ],
)
def test_a_letter_that_is_not_chosen_does_not_score(grader, text, gold):
    assert grader.grade(Problem("", gold), text).correct is False


def test_a_response_that_was_cut_off_needs_a_box(grader):
    assert grader.grade(METAL, "The answer is B", finished=False).answer is None
    assert grader.grade(METAL, r"\boxed{B}, since", finished=False).correct is True


@pytest.mark.parametrize(
    ("problem", "text", "correct"),
    [
        (LENGTH, r"\boxed{\sqrt2}", True),
        (LENGTH, r"\boxed{\frac12}", False),
        (LENGTH, r"\boxed{7}", False),
        (Problem(AMC, "18"), "The answer is (B).", True),
        (Problem(AMC, "18"), r"\boxed{18}", True),
        (Problem(AMC, "18"), r"\boxed{C}", False),
        (Problem(AMC, "B"), r"\boxed{18}", True),
        (Problem("", "18"), r"\boxed{\textbf{(B)}\ 18}", True),
        (Problem("", "18"), r"\boxed{\text{(B) 18}}", True),
        (Problem("", "-1/2"), r"\boxed{\mathrm{(B)}\ -\frac{1}{2}}", True),
        (Problem("", "18"), r"So \boxed{18}, which is \boxed{B}.", True),
        (Problem("", "18"), r"\boxed{(\textbf{B}) \: 18}", True),
        (Problem("", "18"), r"\boxed{18 \quad (B)}", True),
        (Problem("", "19"), r"So \boxed{18}, which is \boxed{B}.", False),
        (Problem("", "19"), r"\boxed{\textbf{(B) } 18}", False),
        (Problem("", r"\textbf{(B) } 18"), r"\boxed{18}", True),
        (Problem("", r"\textbf{(B) } 18"), "Answer: B", True),
    ],
)
def test_letters_and_values_stand_for_each_other(grader, problem, text, correct):
    assert grader.grade(problem, text).correct is correct


def test_options_come_back_from_the_text_as_they_went_in():
    options = ("x = 1\nB. y = 2", "$5", "(C) and (A)")
    question = "Given:\nA. one\nB. two\nWhich holds?"
    assert split_options(with_options(question, options)) == (question, options)
    assert split_options(AMC)[1] == ("6", "18", "27")
    assert split_options("Let f(A) = g(B) + h(C).")[1] == ()
