"""The plain judge: from cases to questions, to a model's answers, to judgments."""

import bisect
import dataclasses
import functools
import logging
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from pydantic import NonNegativeFloat, PositiveInt

from rlx.config import Component
from rlx.config.names import JudgeName
from rlx.data.prompts import Messages
from rlx.errors import InputError
from rlx.judges.cases import Answer, Case, Judging, Judgment, Judgments, Request
from rlx.judges.parsers import UnreadableError
from rlx.judges.questions import Form

logger = logging.getLogger("rlx")


def ask(
    judging: Judging,
    cases: Sequence[Case],
    template: str,
    parser: Component,
    model: JudgeName | None = None,
    direct: bool = False,
    soft: bool = False,
    samples: PositiveInt = 1,
    temperature: NonNegativeFloat = 0.0,
    max_tokens: PositiveInt = 512,
    item: str = "<item n={n}>\n{text}\n</item>\n",
    shots: tuple[tuple[str, str], ...] = (),
    key_variable: str = "OPENAI_API_KEY",
    extra: dict[str, Any] | None = None,
    script: Component | None = None,
) -> Judgments:
    """A judge made of a template, a model and a parser. Equal questions are asked once.

    Args:
        direct: It answers with one label, and no reasoning.
        soft: A value is the mean under the labels' probabilities, where the label stands.
        item: How each member of a list, such as `{replies}`, is shown.
        shots: Questions with their answers, which come first in the conversation.
        key_variable: The environment variable that holds an endpoint's key.
        extra: Further fields of an endpoint's request. None takes one out. A model on the mesh
            reads only `chat_template_kwargs`.
        script: `script(case, rng)` writes the answer, in place of a model.
    """
    form = Form.of({"template": template, "parser": parser, "item": item, "direct": direct})
    if direct and any(case.size != 1 for case in cases):
        raise InputError(
            "A direct judge gives one label. Set the reward's `apart`, if it has that."
        )
    questions = list(map(form.question, cases))
    if script:
        answers = [[Answer(script(c, judging.rng)) for _ in range(samples)] for c in cases]
    else:
        assert model
        request = Request(
            samples=samples,
            temperature=temperature,
            max_tokens=max_tokens,
            labels=form.labels,
            direct=direct,
            soft=soft,
            seed=int(judging.rng.integers(2**31)),
            lasting_seed=judging.seed,
            key_variable=key_variable,
            extra=extra or {},
            is_readable=functools.partial(_is_readable, form, {case.size for case in cases}),
        )
        distinct = list(dict.fromkeys(questions))
        asked = [conversation(shots, question) for question in distinct]
        given = judging.backend(model)(asked, request, judging.counts)
        if direct:
            given = [[_choose(each, request, judging.rng) for each in own] for own in given]
        known = dict(zip(distinct, given, strict=True))
        answers = [known[question] for question in questions]
    found = [
        [dataclasses.replace(read(form, each, case.size, soft), question=question) for each in own]
        for case, question, own in zip(cases, questions, answers, strict=True)
    ]
    every = [each for own in found for each in own]
    masses = [each.chances.sum(-1).min() for each in every if each.chances is not None]
    off_label, failures = sum(int(x < 0.5) for x in masses), sum(bool(x.failure) for x in every)
    counts = {"judgments": len(every), "failures": failures, "off_label": off_label}
    judging.counts.update({f"judge/{name}": count for name, count in counts.items()})
    if 2 * off_label > len(every) and not judging.memory.get(("warned", model)):
        judging.memory["warned", model] = True
        logger.warning(
            "The judge %s would mostly write something other than %s, so its values may mean "
            "little. Does it think first, or need another template?",
            model,
            " or ".join(form.labels),
        )
    return found


def read(form: Form, answer: Answer, size: int, soft: bool) -> Judgment:
    def failed(cause: str) -> Judgment:
        return Judgment(text=answer.text, failure=f"the judge's answer is unusable: {cause}")

    if answer.failure:
        return Judgment(text=answer.text, failure=answer.failure)
    try:
        values, offsets, criteria = form.parser.read(answer.text, size)
    except UnreadableError as error:
        return failed(str(error))
    if answer.chances is None:
        return (
            failed("it has no log-probs") if soft else Judgment(values, None, criteria, answer.text)
        )
    tokens = [max(bisect.bisect_right(answer.starts, offset) - 1, 0) for offset in offsets]
    chances = answer.chances[tokens]
    if soft:
        # A label inside a longer token, such as "[A", has no probability of its own there.
        leads = (answer.text[answer.starts[t] : at] for t, at in zip(tokens, offsets, strict=True))
        if any(lead.strip() for lead in leads) or not chances.sum(-1).all():
            return failed("a label is no token of its own")
        values = tuple(expected(chances).tolist())
    return Judgment(values, chances, criteria, answer.text)


def expected(chances: Float[np.ndarray, "... L"]) -> Float[np.ndarray, "..."]:
    """The mean value of a scale's labels, under their renormalised chances."""
    return chances @ np.linspace(0, 1, chances.shape[-1]) / chances.sum(-1)


def check(key: str, judge: Component) -> None:
    """Refuses options of `ask` that do not go together."""
    judge.check_call(key, "judging", "cases")
    own = judge.options
    try:
        labels = [label.casefold() for label in Form.of(own).labels]
    except InputError as error:
        raise InputError(f"{key}: {error}") from None
    collide = any(a != b and b.startswith(a) for a in labels for b in labels)
    for is_wrong, cause in (
        (bool(own["model"]) == bool(own["script"]), "needs either a `model` or a `script`"),
        ((own["soft"] or own["direct"]) and not labels, "has no labels to be direct or soft with"),
        (own["soft"] and own["script"], "is a script, which has no probabilities to be soft with"),
        (
            (own["soft"] or own["direct"]) and collide and not own["script"],
            "has a label that begins another, as 1 does 10, so their probabilities would be mixed",
        ),
        (
            own["samples"] > 1 and own["model"] and not own["temperature"],
            "would give equal `samples`: set a `temperature`",
        ),
        (
            {"model", "messages"} & {*(own["extra"] or ())},
            "cannot have `model` or `messages` in `extra`",
        ),
        (
            not re.fullmatch(r"[A-Z_][A-Z0-9_]*", own["key_variable"]),
            "takes the name of an environment variable as `key_variable`, and never the key",
        ),
    ):
        if is_wrong:
            raise InputError(f"{key} {cause}.")


def conversation(shots: Sequence[tuple[str, str]], question: str) -> Messages:
    texts = [*(text for shot in shots for text in shot), question]
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


def _is_readable(form: Form, sizes: set[int], text: str) -> bool:
    return any(not read(form, Answer(text), size, soft=False).failure for size in sizes)


def _choose(answer: Answer, request: Request, rng: np.random.Generator) -> Answer:
    """A direct judge's label, by the chances of its first token if those are known."""
    if answer.failure or answer.chances is None:
        return answer
    if not (chances := answer.chances[0]).any():
        return Answer(answer.text, failure="the judge gave none of the labels a chance")
    with np.errstate(divide="ignore"):
        logits = np.log(chances) + request.temperature * rng.gumbel(size=len(chances))
    return Answer(request.labels[int(logits.argmax())], [0], answer.chances[:1])
