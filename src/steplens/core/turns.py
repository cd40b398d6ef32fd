"""Where a model's turn ends, in a response that ran on past it."""

import re
from itertools import islice

_END = re.compile(
    r"<[|｜](?:im_end|end_?of_?(?:text|turn)|end▁of▁sentence|eo[st]|eo[tm]_id|EOT|return|[Uu]ser"
    r"|END_OF_TURN_TOKEN|im_user)[|｜]>|\[\|(?:endofturn|user)\|\]|<(?:seed:)?eos>|<end_of_turn>"
    r"|<turn\|>|</s>|\[INST\]|<\|(?:im_start|start_header_id)\|>(?:user|system|assistant)"
    r"|<start_of_turn>user"
    # In the harmony format this ends a channel, and the turn goes on.
    r"|<\|end\|>(?!\s*(?:<\|start\|>|<\|channel\|>|assistant))"
)
_NEXT = re.compile(
    r"(?:^[#* \[]{0,6}|(?P<inline>(?<=[.!?}]) ?(?=(?:Human|User|Question|Q): )))"
    r"(?:(?P<speaker>(?:Human|User|USER)\**:|user$)"
    r"|(?:(?P<label>(?i:(?:next |new )?(?:question|problem|exercise|instruction))|Q|问题|题目)"
    r"|(?P<vague>Example|Input|Task|Q(?=\. )))"
    r"(?P<number> ?\d+)?(?:\**[:：\]]|\**$|(?<=[\dQ])\.))",
    re.M,
)
# What any match of `_NEXT` holds, at the start of a line or within one. These are quicker to find.
_NEXT_LINE = re.compile(
    r"[#* \[]{0,6}(?i:next |new )?"
    r"(?i:human|user|q|problem|exercise|instruction|example|input|task|问题|题目)"
)
_NEXT_INLINE = ("Human: ", "User: ", "Question: ", "Q: ")
_BOX = re.compile(r"\\boxed\s*\{[^}]")
_ANSWERED = re.compile(
    _BOX.pattern + r"|answer\W{0,3}(?:is|:)|^####|^A:|</answer>|答案", re.I | re.M
)
_REPLY = re.compile(
    r"(?:^[#* \[]{0,6}|(?<=[.?]) )(?:(?i:answer|solution|output|response)|A|答案)\d*\**[:：\]]"
    r"|^A\. ",
    re.M,
)
_GIVEN = re.compile(r"^[#* ]*(?:given|known|we know|facts|data)(?: \w+)?\**(?::|$)", re.I | re.M)
_ASSISTANT = re.compile(r"\b(?:Assistant|ASSISTANT|AI)\**:|^assistant$", re.M)
_ENDS_IN_A_VALUE = re.compile(r"\d[^\n]*\Z|\A\s*\(?[A-J][.)]?\Z")
_NEAR = 300
_LOOKED_AT = 50


def before_end_token(response: str) -> tuple[str, bool]:
    """A response up to the first token that ends a turn, and whether text followed it."""
    end = _END.search(response) if "<" in response or "[" in response else None
    if end is None or (end[0] == "</s>" and "<s>" in response[1 : end.start()]):
        return response, False
    rest = re.sub(r"<[^<>\s]{1,30}>", "", response[end.start() :])
    return response[: end.start()].removesuffix("\n"), bool(rest.strip())


def before_next_question(answer: str, question: str) -> str:
    """An answer without the further question that a model invented after it."""
    is_inline = ":" in answer and any(mark in answer for mark in _NEXT_INLINE)
    if not (is_inline or any(map(_NEXT_LINE.match, answer.split("\n")))):
        return answer
    for count, mark in enumerate(islice(_NEXT.finditer(answer), _LOOKED_AT)):
        if _is_invented(mark, question, is_first=not count):
            return answer[: mark.start()].rstrip()
    return answer


def _is_invented(mark: re.Match[str], question: str, *, is_first: bool) -> bool:
    """As opposed to a heading, a numbered part, or a question that the model puts to itself."""
    before, after = mark.string[: mark.start()].rstrip(), mark.string[mark.end() :]
    if not before or _restates(after, question):
        return False
    is_answered = bool(_ANSWERED.search(before[-_NEAR:]))
    if mark["speaker"]:
        return is_answered or bool(_ASSISTANT.search(after)) or "?" in after.partition("\n")[0]
    # A solution may set out what is given and what is asked, before its only box.
    if not is_answered and _GIVEN.search(before) and _BOX.search(after):
        return False
    label = mark["label"] or mark["vague"]
    if mark["number"] and re.search(rf"{label} ?\d", f"{question}\n{before}"):
        return False
    has_reply = bool(_REPLY.search(after))
    is_remark = re.match(r"[* ]*[a-z]", after) or mark["vague"] or mark["inline"] is not None
    if is_remark and not (has_reply and is_answered):
        return False
    if is_answered:
        return is_first or not _is_self_asked(before)
    is_apart = "\n\n" in mark.string[len(before) : mark.start()]
    if not (is_first and _ENDS_IN_A_VALUE.search(before[-_NEAR:])):
        return False
    is_sentence = before.endswith(".")
    # A token limit may cut the invented question off.
    is_cut = is_apart and is_sentence and "\n" not in after.strip() and not _ANSWERED.search(after)
    return is_cut or (has_reply and (is_apart or is_sentence))


def _restates(text: str, question: str) -> bool:
    words = re.findall(r"\w+", text.lstrip("*: \n").partition("\n")[0].lower())
    known = set(re.findall(r"\w+", question.lower()))
    new = [word for word in words if word not in known]
    return bool(words) and 4 * len(new) <= len(words) and not any(map(str.isdigit, new))


def _is_self_asked(before: str) -> bool:
    """Whether the last "Answer:" only replies to an earlier question of the same kind."""
    is_final = re.search(r"\\boxed|answer is|final answer|####", before[-_NEAR:], re.I)
    return not is_final and _NEXT.search(before, 1) is not None
