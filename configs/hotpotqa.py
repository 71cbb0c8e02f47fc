"""GRPO on HotpotQA's questions, answered from memory: `hotpotqa:FILE`.

    rlx train hotpotqa:data/hotpotqa/hotpotqa_validate.jsonl --workdir runs/hotpotqa

FILE has the columns `question`, `answer` and `context`, and a fifth of it is held out. The model
never sees the passages in `context`: they are the corpus of the watched reward `cooccurrence`.
The other settings are `gsm8k`'s.
"""

from collections.abc import Iterator

from ml_collections import ConfigDict

from rlx import InputError, data, recipes, rewards, use, weighted

TEMPLATE = (
    "{question}\nState the facts that you need, one in each sentence. "
    'Then start a new line with "Answer:" and give the answer alone.'
)
SENTENCE_END = r"(?<!\b[A-Z])[.!?]\s+|\n+"  # The stop after an initial ends nothing.


def passages(path: str) -> Iterator[str]:
    """Each passage once, with its title, although several questions may list it."""
    rows, seen = data.read(path), set()
    for index, row in enumerate(rows):
        context = data.structured(row.get("context"))
        try:
            if isinstance(context, dict):  # The layout on the Hugging Face Hub.
                context = zip(context["title"], context["sentences"], strict=True)
            texts = [" ".join([title, *_listed(sentences)]) for title, sentences in context]
        except (KeyError, TypeError, ValueError):
            place = data.locate(rows, index)
            raise InputError(f"{place}: `context` should list [title, sentences] pairs.") from None
        for text in texts:
            if text not in seen:
                seen.add(text)
                yield text


def _listed(sentences: str | list[str]) -> list[str]:
    return [sentences] if isinstance(sentences, str) else sentences


def get_config(file: str) -> ConfigDict:
    config = recipes.load("gsm8k")
    config.data = use(data.load, path=file, template=TEMPLATE, held_out=0.2)
    config.evaluation.data = use(
        data.load, path=file, template=TEMPLATE, held_out=0.2, part="held_out"
    )
    config.reply.step_end = SENTENCE_END
    config.reply.answer_mark = "Answer:"
    config.rewards = weighted(
        correct=rewards.exact_match,
        cooccurrence=use(rewards.cooccurrence, corpus=use(passages, path=file), weight=0.0),
    )
    return config
