"""Recognising a problem inside the prompt or chat template that was built around it."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache

from steplens.core.records import Problem, split_options
from steplens.core.replies import TOOL_RESULT

_SPECIAL = (
    r"<[|｜][^<>\s]{1,30}[|｜]>|</?s>|<bos>|<(?:start|end)_of_turn>|<\|turn>|<turn\|>"
    r"|<seed:[be]os>|\[\|\w+\|\]|\[gMASK\]|<sop>"
)
_OPENING = re.compile(
    rf"\s*(?:(?:{_SPECIAL})\s*)*?(?:(?:system|user)(?:\n|{_SPECIAL}|(?=[A-Z\d]))|User:|<｜User｜>"
    r"|\[(?:INST|SYSTEM_PROMPT)\]|[<\[]\|(?:system|user)\|[>\]]|<｜begin▁of▁sentence｜>)"
)
_USER = re.compile(
    rf"(?:{_SPECIAL}) ?user(?:\n|{_SPECIAL})|<｜User｜>|[<\[]\|(?:user|USER_TOKEN)\|[>\]]"
    r"|\[INST\](?:\s*<<SYS>>(?s:.*?)<</SYS>>)?"
)
_HEADER = (
    rf"(?:{_SPECIAL}) ?(?:assistant|model)(?:<\|end_header_id\|>\n*|<\|header_end\|>\n*|\n"
    r"|<\|(?:im_sep|im_middle|end_of_role)\|>)|<\|start\|>assistant|<｜Assistant｜>"
    r"|[<\[]\|assistant\|[>\]]\n?|<\|CHATBOT_TOKEN\|>|\[/INST\] ?"
)
# The last four are what is left once special tokens are dropped.
_ASSISTANT = re.compile(
    rf"{_HEADER}|\n(?:assistant|model)\n+|(?<=\S)assistant(?:\n\n|(?=[A-Z<]))|\nAssistant: ?"
)
_OWN_HEADER = re.compile(rf"\s*(?:{_HEADER}|assistant\n+)")
# Without special tokens: how the prompt begins, what opens a user's turn, and how the prompt ends.
_PLAIN_TEMPLATES = [
    (re.compile(start), re.compile(user), re.compile(rf"(?:{end})\s*(?:</?think>\s*)*\Z"))
    for start, user, end in [
        (
            r"(?:system|user)\n",
            r"(?<![a-z ])user\n|(?<! )user\n\n",
            r"\nassistant\n[^\n]{0,200}|assistant|\nmodel",
        ),
        (r"system|user", r"user(?![a-z ,.'])", r"assistant"),
        (r"", r"(?<!\S)(?:User|Human|USER): ", r"\s(?:Assistant|ASSISTANT):"),
        (r"", r"### (?:Problem|Instruction):", r"\n### (?:Solution|Response):"),
    ]
]


def user_turn(prompt: str) -> str:
    """The question inside a rendered prompt. Other text is returned as it is."""
    if starts := [m for m in _USER.finditer(prompt) if not TOOL_RESULT.match(prompt, m.end())]:
        return re.split(rf"{_SPECIAL}|\[/INST\]", prompt[starts[-1].end() :], maxsplit=1)[0].strip()
    for start, user, end in _PLAIN_TEMPLATES:
        closing = start.match(prompt.lstrip()) and end.search(prompt, max(0, len(prompt) - 260))
        if closing and (starts := list(user.finditer(prompt, 0, closing.start()))):
            return prompt[starts[-1].end() : closing.start()].strip()
    return prompt


def after_rendered_prompt(response: str, question: str) -> str:
    """A response without the chat prompt that decoding the whole sequence puts before it."""
    if not _OPENING.match(response):
        header = _OWN_HEADER.match(response)
        return response[header.end() :] if header else response
    start = response.find(question)
    turn = _ASSISTANT.search(response, start + len(question) if start >= 0 else 0)
    return response[turn.end() :] if turn else response


_DIRECTIVE = (
    r"(?:Please reason|Let'?s think|Think) step[ -]by[ -]step,?"
    r"(?: and (?:put|output|give) (?:your|the) final answer (?:with)?in \$?\\+boxed\{+\}+\$?)?\.?"
)
_LEADING = re.compile(rf"\s*{_DIRECTIVE}(?<=[.}}])\s+")
_TRAILING = re.compile(rf"{_DIRECTIVE}\s*\Z")
# The patterns below see text without white space.
_INSTRUCTION = re.compile(
    r"step-?by-?step|boxed|finalanswer|following|reasoning|showyourwork|passthesetests|/(?:no_)?think"
    r"|^\W*(?:question|problem|answer|solution|q|a)\W*$",
    re.IGNORECASE,
)
_LABEL = re.compile(r"(?:question|problem|q):\W{0,4}$", re.IGNORECASE)
_KEY = 16
_ASKED = re.compile(r"(?:Question|Problem|Q|问题|题目)[:：]\s*")
_NEXT_EXAMPLE = re.compile(rf"^(?:{_ASKED.pattern}|(?:Passage|Context|Article):)", re.M)
_REPLY = re.compile(r"(?:^|(?<=[.?] ))(?:Answer|Solution|A|答案)[:：]", re.M)
_CUE = re.compile(r"(?:\n|(?<=[.?]) )(?:Answer|Solution|A|答案)[:：][^\n]{0,30}\Z")
# A space between digits parts two numbers, unless the first is a one-digit argument in LaTeX.
_DIGIT_GAP = re.compile(r"(?<=\d)(?<![_^]\d)(?<!frac\d)(?<!frac \d)[ \t\n]+(?=\d)")
# Unicode's compatibility forms would turn 2³ into 23, and 1½ into 11⁄2.
_RAISED = re.compile("[²³¹⁰-₟¼-¾⅐-⅞]+")


@lru_cache(maxsize=256)
def bare_question(prompt: str) -> str:
    """A question without its chat template and the usual directive."""
    text = user_turn(prompt).rstrip().removesuffix("<think>")
    if leading := _LEADING.match(text):
        text = text[leading.end() :]
    if trailing := _TRAILING.search(text):
        text = text[: trailing.start()].rstrip()
    return text.strip() or prompt.strip()


def last_question(prompt: str) -> str:
    """The question that a few-shot prompt in plain text ends with."""
    text = _CUE.sub("", prompt)
    starts = [found.start() for found in _NEXT_EXAMPLE.finditer(text)]
    replies = [found.end() for found in _REPLY.finditer(text)]
    if answered := [end for end in replies if starts and end <= starts[-1]]:
        text = text[min(start for start in starts if start >= answered[-1]) :]
    elif replies and text != prompt and not starts:
        text = text[replies[-1] :].partition("\n\n")[2] or text
    elif starts and _instructs(squeezed(text[: starts[0]])):
        text = text[starts[0] :]
    label = _ASKED.match(text)
    return bare_question(text[label.end() :] if label else text)


@lru_cache(maxsize=256)
def squeezed(text: str) -> str:
    """A text without the differences of spacing and typography that cannot change its meaning."""
    text = _DIGIT_GAP.sub("␣", _RAISED.sub(r"^{\g<0>}", text))
    return "".join(unicodedata.normalize("NFKC", text).split())


def after_question(response: str, question: str) -> str | None:
    """What follows the question in a response that begins with it."""
    if not response.lstrip().startswith(question := question.strip()):
        return None
    rest = response.lstrip()[len(question) :]
    directive = _LEADING.match(rest)
    return rest[directive.end() :] if directive else rest.lstrip()


class ProblemIndex:
    """Finds problems by content: the same text, or that text with only instructions around it."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self._whole, self._stems = _Texts(), _Texts()
        self._found: dict[str, Problem | None] = {}
        self._has_options = False
        for problem in problems:
            self._found.setdefault(_key(problem.text), problem)
            self._whole.add(bare_question(problem.text), problem)
            stem, options = split_options(problem.text)
            self._stems.add(stem, problem)
            self._has_options |= bool(options)

    def find(self, question: str) -> Problem | None:
        """Options may be set differently or left out, but not be others or in another order."""
        key = _key(question)
        if key not in self._found:
            found = self._whole.within(question)
            if not found:
                own = _options(question)
                alike = self.with_any_options(question)
                found = [each for each in alike if not own or _options(each.text) in (own, [])]
                found = found if len(found) == 1 else []
            self._found[key] = max(found, key=lambda each: each.text in question, default=None)
        return self._found[key]

    def with_any_options(self, question: str) -> list[Problem]:
        stem, options = split_options(question)
        return self._stems.within(stem) if options or self._has_options else []


class _Texts:
    def __init__(self) -> None:
        self._by_start: dict[str, list[tuple[str, Problem]]] = {}
        self._key_lengths: set[int] = set()

    def add(self, text: str, problem: Problem) -> None:
        if text := squeezed(text):
            self._by_start.setdefault(text[:_KEY], []).append((text, problem))
            self._key_lengths.add(len(text[:_KEY]))

    def within(self, prompt: str) -> list[Problem]:
        """The problems of the longest text that has only instructions around it."""
        found = list(self._inside(squeezed(prompt)))
        longest = max((size for size, _ in found), default=0)
        return [problem for size, problem in found if size == longest]

    def _inside(self, prompt: str) -> Iterator[tuple[int, Problem]]:
        for length in self._key_lengths:
            for start in range(len(prompt) - length + 1):
                for text, problem in self._by_start.get(prompt[start : start + length], ()):
                    if prompt.startswith(text, start):
                        before, after = prompt[:start], prompt[start + len(text) :]
                        if (_LABEL.search(before) or _instructs(before)) and _instructs(after):
                            yield len(text), problem


@lru_cache(maxsize=256)
def _key(text: str) -> str:
    return " ".join(text.split())


def _options(text: str) -> list[str]:
    return [squeezed(option).strip("$") for option in split_options(text)[1]]


def _instructs(text: str) -> bool:
    """An added number or question would make it another problem, with another answer."""
    if not text:
        return True
    return bool(_INSTRUCTION.search(text)) and not re.search(r"[\d?]", text.partition("assert")[0])
