"""The messages that put a problem to a policy."""

import re
from collections.abc import Mapping

from steplens.config.models import Prompt
from steplens.core.records import Problem


def filled(pattern: str, fields: Mapping[str, str]) -> str:
    """`{name}` is replaced in one pass, so that braces in the values stay text."""
    return re.sub(r"\{(\w+)\}", lambda match: fields.get(match[1], match[0]), pattern)


def messages_of(prompt: Prompt, problem: Problem) -> list[dict[str, str]]:
    fields = {"problem": problem.text, "tests": "\n".join(problem.tests or [])}
    user = filled(prompt.code if problem.tests else prompt.user, fields)
    messages = [{"role": "user", "content": user}]
    if prompt.system is not None and not problem.tests:
        messages.insert(0, {"role": "system", "content": prompt.system})
    return messages
