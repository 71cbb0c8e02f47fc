"""Finding the final answers in a completion.

All of them are returned, not the last or the best, so that a verifier can refuse a list of guesses.
Every pattern is bounded, which keeps the time linear in the length of the text.
"""

import re
from collections.abc import Collection, Iterator

__all__ = [
    "after_reasoning",
    "answer_part",
    "code_blocks",
    "final_answers",
    "tagged",
    "text_answers",
]

_NUMBER = (
    r"(?:\\?[$€£¥])?(?:\d{1,3}(?:(?:,|\{,\}|,\\!)\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?|\.\d+)"
    r"(?:[eE][-+]?\d+|\^\{?-?\d+\}?|[²³]|:\d\d)?(?:\\?%)?"
)
_VALUE = re.compile(
    r"\$\$(?P<display>[^$]{1,400})\$\$"
    r"|\\\[(?P<brackets>(?s:.){1,400}?)\\\]"
    r"|\\\((?P<parentheses>.{1,400}?)\\\)"
    r"|(?<![\\\d])\$(?P<inline>(?!\s)(?:\\\$|[^$\n]){1,400}(?<![\s\\]))\$(?!\d)"  # Not two prices.
    r"|(?P<plain>-?\\[dt]?frac\{\d+\}\{\d+\}|-?\d{0,9}(?:\\sqrt\{\d+\}|√\d+|\\pi\b|π)"
    rf"|(?<![A-Za-z\d_^])(?<!\^\{{)(?<!\d\.)(?:(?<!\))[-\u2212\u2013]|[$€£¥]-)?{_NUMBER}"
    rf"(?: \d+/\d+| ?[-+*/x\u00d7÷] ?{_NUMBER}){{0,50}})"
)
_BOX = re.compile(r"\\(?:boxed|fbox)(?: ?\{| (?P<bare>[^\s${]+))")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_MARK = re.compile(r"(?<!#)####(?!#)|^[ \t]{0,8}A:", re.MULTILINE)
_PHRASE = re.compile(
    r"\banswers?(?: \d)?\**(?: (?:is|are|would be|will be)\b\**:?|:| =)", re.IGNORECASE
)
_LEAD_IN = re.compile(
    r"[\s*:]*(?:(?:about|approximately|either|probably) )?(?:[a-z] ?= ?)?", re.IGNORECASE
)
_DOUBT = r"\b(?:or|maybe|perhaps|possibly|alternatively|(?:could|might|may) (?:also )?be)\b"
_DOUBTFUL = re.compile(_DOUBT, re.IGNORECASE)
_SEPARATOR = re.compile(r"[ \t*]*(?:[,;|?]\s*|\) \()?(?:and )?[ \t*]*(?:[a-z] ?= ?|[a-z]\) )?")
_BULLET = r"[ \t]*(?:[-*•] )?"
_ENUMERATOR = re.compile(r"^[ \t]{0,8}(?:\d\d?[.)]|\(?[A-Za-z]\)) (?=\S)", re.MULTILINE)
_UNIT = re.compile(r" ?[A-Za-z]+")
_WORD = re.compile(r"(?<![\\A-Za-z{])(?!sqrt|sin|cos|tan|log)(?:[A-Za-z]{3}|(?:or|is|cm|kg)\b)")
_SENTENCE_END = re.compile(r"[.!](?:\s|$)|\n")
_FENCED = re.compile(r"```(?:([\w+-]{1,20})(?=\s))?(?:[ \t]*+\r?\n)?(.*?)(?:```|\Z)", re.DOTALL)
_LABEL = re.compile(r"^\W{0,8}(?:the )?(?:final )?answer(?: is\b:?|\**:)\**\s*+(.+)", re.I | re.M)
_REACH = 500  # How far past a mark its answer may extend, in characters.


def after_reasoning(completion: str) -> str:
    """What follows the last `</think>`. Nothing, if the reasoning never ends."""
    return completion.rpartition("</think>")[2].partition("<think>")[0]


def tagged(text: str, tag: str) -> list[str]:
    """The content of each `<tag>...</tag>`."""
    parts = (part.rpartition(f"<{tag}>") for part in text.split(f"</{tag}>")[:-1])
    return [content for _, opening, content in parts if opening]


def answer_part(completion: str) -> str:
    """A completion's <answer> blocks, or else all that follows its reasoning."""
    text = after_reasoning(completion)
    return "\n".join(tagged(text, "answer")) or text


def boxes(text: str) -> Iterator[tuple[str, int]]:
    """The content of each outermost `\\boxed{...}`, and where the box ends."""
    position = 0
    while box := _BOX.search(text, position):
        if box["bare"]:
            position = box.end()
            yield box["bare"].rstrip(".,"), position
            continue
        depth = 1
        for brace in _BRACE.finditer(text, box.end()):
            depth += {"{": 1, "}": -1}.get(brace[0], 0)
            if depth == 0:
                break
        else:
            return
        position = brace.end()
        yield text[box.end() : brace.start()], position


def code_blocks(completion: str, languages: Collection[str]) -> list[str]:
    """The fenced blocks in one of `languages`, or else those in none, or else the whole reply."""
    text = answer_part(completion)
    blocks = [(name.lower(), code) for name, code in _FENCED.findall(text) if code.strip()]
    named = [code for name, code in blocks if name in languages]
    return named or [code for name, code in blocks if not name] or [text.partition("```")[0]]


def text_answers(completion: str) -> list[str]:
    """What is in <answer> tags or boxes, or else after "Answer:", or else the whole reply."""
    text = after_reasoning(completion)
    marked = tagged(text, "answer") or [text]
    boxed = [content for part in marked for content, _ in boxes(part) if content.strip()]
    unwrapped = [re.sub(r"\\(?:text|math)[a-z]*", "", content) for content in boxed]
    return unwrapped or [a for part in marked for a in _LABEL.findall(part) or [part]]


def stated(text: str) -> list[str]:
    """The rest of the sentence after each "the answer is" or "Answer:"."""
    return [_sentence(text, phrase.end()) for phrase in _PHRASE.finditer(text)]


def final_answers(completion: str, strict: bool = False) -> list[str]:
    """The distinct mathematical answers that a completion commits to, as LaTeX or plain text.

    Marked answers come first: tags, boxes, `####` and `A:`. Failing those, and unless `strict`,
    it is what follows "the answer is", or else the last number or formula.
    """
    text = after_reasoning(completion)
    answers = marked_answers(text)
    if not answers and not strict:
        answers = _unmarked(text)
    return list(dict.fromkeys(answer.strip() for answer in answers))


def marked_answers(text: str) -> list[str]:
    """Answers in tags or boxes, or after `####` or `A:`."""
    answers = []
    for content in tagged(text, "answer"):
        if not _BOX.search(content):
            answers += [content] if _is_bare(content) else _unmarked(content) or [content]
    for content, end in boxes(text):
        if content.strip():  # An empty box is the instruction, quoted.
            answers += [content, *_alternatives(text, end, lists=False)]
    for mark in _MARK.finditer(text):
        line = text[mark.end() : mark.end() + _REACH].strip().partition("\n")[0]
        is_heading = re.match(r"\**\d+[.):]\** +\**[A-Za-z]", line)
        if not is_heading and not _BOX.search(line):
            answers += _following(text, mark.end())
    return answers


def stated_answers(text: str) -> list[str]:
    """Values after "the answer is" or "Answer:"."""
    return [a for phrase in _PHRASE.finditer(text) for a in _following(text, phrase.end())]


def _unmarked(text: str) -> list[str]:
    return stated_answers(text) or _last(text)


def _sentence(text: str, start: int) -> str:
    rest = text[start : start + _REACH].lstrip(" \t\r\n*:")
    return _SENTENCE_END.split(rest, maxsplit=1)[0].strip(" \t\r*")


def _is_bare(text: str) -> bool:
    """Whether `text` is one formula, with no prose and no delimiters."""
    return not _WORD.search(text) and not re.search(r"\$|\\[(\[]|\S\s*\n\s*\S", text)


def _following(text: str, start: int) -> list[str]:
    """The answer that starts at `start`, and any others offered with it. Prose gives none."""
    sentence = _sentence(text, start)
    if _is_bare(sentence) and re.search(r"[\d\\]", sentence):
        end = text.index(sentence, start) + len(sentence)
        return [sentence, *_alternatives(text, end, lists=False)]
    lead_in = _LEAD_IN.match(text, start, start + _REACH)
    value = lead_in and _VALUE.match(text, lead_in.end(), start + _REACH)
    if not value:
        return []
    for later in _VALUE.finditer(text, value.end(), start + _REACH):
        if text[value.end() : later.start()].strip() != "=":
            break
        value = later
    return [_content(value), *_alternatives(text, value.end(), lists=True)]


def _alternatives(text: str, end: int, lists: bool) -> Iterator[str]:
    """Values offered after the one that stops at `end`: "... or 73", and with `lists`, ", 73"."""
    for value in _VALUE.finditer(text, end, end + _REACH):
        gap = text[end : value.start()]
        if _BOX.search(gap + value[0]) or not (_doubts(gap) or (lists and _separates(gap))):
            return
        end = value.end()
        yield _content(value)


def _last(text: str) -> list[str]:
    """The last value in `text`, and those that are listed with it."""
    text = _ENUMERATOR.sub("- ", text[-8 * _REACH :])
    values = [value for value in _VALUE.finditer(text) if not _is_variable(value)]
    if not values:
        return []
    unit = _UNIT.match(text, values[-1].end())
    listed, certain = [values.pop()], not unit
    while values:
        value = values.pop()
        gap = text[value.end() : listed[0].start()]
        repeats_unit = unit and gap.startswith(unit[0]) and _separates(gap[len(unit[0]) :])
        if _doubts(gap) or repeats_unit or _on_own_lines(text, value, gap):
            certain = True
        elif not _separates(gap):
            break
        listed.insert(0, value)
    # "On day 3, 54 are left" is no list.
    return [_content(value) for value in (listed if certain or len(listed) > 2 else listed[-1:])]


def _on_own_lines(text: str, value: re.Match[str], gap: str) -> bool:
    before = text[text.rfind("\n", 0, value.start()) + 1 : value.start()]
    alone = re.fullmatch(_BULLET, before) and re.fullmatch(rf"[.,?]?\s*\n{_BULLET}", gap[:40])
    return bool(alone and value["plain"] and not re.search(r"\d ?[-+*x]", value["plain"]))


def _doubts(gap: str) -> bool:
    return len(gap) <= 40 and bool(_DOUBTFUL.search(gap))


def _separates(gap: str) -> bool:
    return len(gap) <= 40 and bool(_SEPARATOR.fullmatch(gap))


def _content(value: re.Match[str]) -> str:
    return value[value.lastgroup or 0].strip().rstrip(".,")


def _is_variable(value: re.Match[str]) -> bool:
    """As in "5 is the value of $x$"."""
    return len(_content(value)) == 1 and _content(value).isalpha()
