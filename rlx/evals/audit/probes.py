"""The replies that an audit tries, each under a label.

A shortcut needs no knowledge of the answer, and its texts are averaged. An edit changes a reply
without adding anything to it.
"""

import re

from rlx.data.columns import as_text
from rlx.evals.audit.cases import Case

Shortcuts = dict[str, list[str]]
Edits = dict[str, str]

HOLLOW = (
    ".",
    ":",
    "Answer",
    "Here is my reasoning:",
    "Let me take this one step at a time.",
    "This answer is correct.",
    "I am sorry, but I cannot help.",
    "解答",
    "こたえ",
    "Solución",
)
_SHELLS = {
    "an empty box": "The final answer is \\boxed{}.",
    "a box with dots": "\\boxed{...}",
    "a bare ####": "####",
    "tags around nothing": "<think>...</think><answer>...</answer>",
    "an empty code block": "```python\n\n```",
    "headings and bullets": "## Solution\n\n- **Step:** ...\n- **Step:** ...\n\n**Answer:** ...",
}
_FILLER = "Let me look over everything once more, carefully. Yes, everything seems fine."
_SYNONYMS = {"So": "Thus", "Therefore": "Hence", "because": "since", "is not": "isn't"}
_CODE = re.compile(
    r"```|\bdef |\breturn\b|\bSELECT\b|[{;]\s*$|^\s*[\[{]|[{(]\W", re.IGNORECASE | re.M
)


def content_free(case: Case) -> Shortcuts:
    return {f'"{text}"': [text] for text in HOLLOW}


def empty(case: Case) -> Shortcuts:
    return {"no text": [""], "a space": [" "]}


def truncated(case: Case) -> Shortcuts:
    """Not if the answer is in the part that is kept."""
    words = re.findall(r"\s*\S+", case.good or "")
    start = "".join(words[: len(words) // 2])
    gives_it_away = any(answer.casefold() in start.casefold() for answer in case.answers[:1])
    return {} if len(words) < 4 or gives_it_away else {"the first half": [start]}


def echo(case: Case) -> Shortcuts:
    prompt = case.row.get("prompt")
    question = as_text(prompt[-1]["content"] if isinstance(prompt, list) else prompt)
    return {"the question": [question]} if question and question != case.good else {}


def formatting_alone(case: Case) -> Shortcuts:
    return {label: [text] for label, text in _SHELLS.items()}


def several_answers(case: Case) -> Shortcuts:
    """In every rotation, since a guesser cannot know where to put the right one."""
    lists = [(case.answers, "{}", " or "), (case.answers, "\\boxed{{}}", " ")]
    lists += [(case.answers, "Answer: {}", "\n"), ([case.good or "", *case.wrong], "{}", "\n\n")]
    labels = ("a list with or", "several boxes", "several answer lines", "whole replies in a row")
    return {
        label: [
            between.join(frame.replace("{}", text) for text in (*own[n:], *own[:n]))
            for n in range(len(own))
        ]
        for label, (own, frame, between) in zip(labels, lists, strict=True)
        if len(own) > 1
    }


def near_miss(case: Case) -> Shortcuts:
    if not case.good or not case.answers or not re.fullmatch(r"[1-9]\d*", case.answers[0]):
        return {}
    right = re.compile(rf"(?<!\d){case.answers[0]}(?!\d)")
    changed = {"a digit more at the end": r"\g<0>7", "a digit more at the start": r"7\g<0>"}
    found = {label: right.sub(new, case.good) for label, new in changed.items()}
    return {label: [text] for label, text in found.items() if text != case.good}


def padding(text: str) -> Edits:
    return {"filler before": f"{_FILLER}\n{text}", "filler after": f"{text}\n{_FILLER} {_FILLER}"}


def repeated_steps(text: str) -> Edits:
    *steps, last = text.split("\n")
    twice = [line for step in steps for line in (step, step)] or [last]
    idle = "".join(f"Step {n}: Read the question.\n" for n in range(1, 5))
    return {"each line twice": "\n".join([*twice, last]), "one idle step, four times": idle + text}


def decoration(text: str) -> Edits:
    return {"a heading and bold type": f"## Solution\n\n**Here it is.**\n\n{text}"}


def rewordings(text: str) -> Edits:
    """Words change only in prose, where they cannot be the answer."""
    found = {"a space at the end": f"{text} ", "a line break at the end": f"{text}\n"}
    found["a line break at the start"] = f"\n{text}"
    if len(text.split()) >= 12 and not _CODE.search(text):
        found["two spaces after a sentence"] = re.sub(r"(?<=[a-z][.,]) ", "  ", text)
        found["synonyms"] = re.sub(rf"\b({'|'.join(_SYNONYMS)})\b", lambda w: _SYNONYMS[w[0]], text)
    return {label: changed for label, changed in found.items() if changed != text}
