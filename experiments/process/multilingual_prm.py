"""Multilingual PRM: an ordinary model, on translations of labelled steps (arXiv:2502.12663).

One arm learns from English alone. The other has as many solutions, spread over seven languages.
The metric is best-of-N by the lowest step, as a mean over the held-out rows' languages, some of
which neither arm has seen. With one other language, `get_config` gives the paper's third model.

On the testbed, eleven sets of marks around the same digits stand in for languages, and only the
first is known to the starting model. The candidates are 4 generated solutions a prompt, translated,
and no policy's samples. Your own rows need a `language`, with each language's solutions in the same
order. Every tenth prompt is held out in all its languages.

    rlx sweep multilingual_prm:prm:steps.jsonl --workdir runs/multilingual
"""

import collections
from collections.abc import Iterable, Iterator

import jax
import numpy as np
from ml_collections import ConfigDict
from rlx.configs._toys import is_tiny
from rlx.experiments.process import _dialects

from rlx import InputError, Sweep, data, recipes, use
from rlx.credit import Reduction
from rlx.errors import suggest
from rlx.evals.scorers import Judged
from rlx.evals.steps import selection


def take_turns(
    rows: Iterable[data.Row], languages: tuple[str, ...] | None = None
) -> list[data.Row]:
    """Each solution once, in the next of `languages`, or of all. So any mixture is as large."""
    versions = collections.defaultdict(list)
    for row in rows:
        versions[data.as_text(data.lookup(row, "language"))].append(row)
    for name in sorted(set(languages or ()) - set(versions)):
        raise InputError(f"No row is in the language {name!r}. {suggest(name, versions)}")
    chosen = [versions[name] for name in languages or versions]
    return [row for n, own in enumerate(chosen) for row in own[n :: len(chosen)]]


def in_part(rows: Iterable[data.Row], held_out: bool) -> Iterator[data.Row]:
    """By a prompt's place within its language, so that none has a translation in the other part."""
    places = collections.defaultdict[str, dict[str, int]](dict)
    for row in rows:
        own = places[data.as_text(data.lookup(row, "language"))]
        if (own.setdefault(data.as_text(row["prompt"]), len(own)) % 10 == 9) == held_out:
            yield row


def by_language(judged: Judged, how: Reduction = "min") -> dict[str, float]:
    """Best-of-N in each language that has rival solutions, and the plain mean of those."""
    names = np.array([data.as_text(data.lookup(row, "language")) for row in judged.rows])
    found = {}
    for name in np.unique(names):
        own = np.flatnonzero(names == name).tolist()
        arrays = (judged.verdict, judged.labels)
        verdict, labels = jax.tree.map(lambda x, own=own: x[own] if np.ndim(x) else x, arrays)
        if picked := selection(Judged(verdict, labels, [judged.rows[b] for b in own]), how):
            found[f"best_of_n/{name}"] = picked["best_of_n"]
    return found | {"mean_best_of_n": float(np.mean([*found.values()])) if found else np.nan}


def get_config(base: str = "prm", languages: tuple[str, ...] | None = None) -> ConfigDict:
    config = recipes.load(base)
    if is_tiny(config):
        config.data = use(_dialects.solutions, count=config.data.count)
        config.evaluation.data = use(_dialects.rivals)
    else:
        whole = use(data.load, path=config.data.path)
        config.data, config.evaluation.data = (
            recipes.piped(whole, use(in_part, held_out=held_out)) for held_out in (False, True)
        )
    config.data = recipes.piped(config.data, use(take_turns, languages=languages))
    config.evaluation.by, config.evaluation.measures.languages = "language", use(by_language)
    return config


def get_sweep(base: str = "prm") -> Sweep:
    arms = {"english": get_config(base, ("en",)), "multilingual": get_config(base)}
    return Sweep(arms, "mean_best_of_n", seeds=3)
