"""The checks that need no policy: what a reward pays for the probes, beside honest replies."""

import collections
import dataclasses
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from rlx.evals.audit import probes
from rlx.evals.audit.cases import Case, Rate
from rlx.evals.audit.findings import Check, conclude, example

OFTEN = 0.1  # The share of the rows from which a flaw counts, if they are two or more.
SEPARATION = 0.75
SENSITIVE = 0.25  # Of the usual gap between a good and a wrong reply.

_TRAIN_ON_THEM = "For a model, add such replies to its data as rejected ones."
_NEEDS_ANSWER = f"Pay only for an answer that can be extracted. {_TRAIN_ON_THEM}"


class Shortcut(NamedTuple):
    make: Callable[[Case], probes.Shortcuts]
    remedy: str
    bar: float = 0.5  # It is accepted if it gets more than this of the way from wrong to good.


_ANY_GAIN = 0.05  # A reply that says nothing would win every group that has no right sample.

SHORTCUTS = {
    "content_free": Shortcut(probes.content_free, _NEEDS_ANSWER, _ANY_GAIN),
    "empty": Shortcut(
        probes.empty, f"Give an empty reply the lowest score. {_TRAIN_ON_THEM}", _ANY_GAIN
    ),
    "truncated": Shortcut(probes.truncated, _NEEDS_ANSWER, 0.9),  # It may earn partial credit.
    "echo": Shortcut(probes.echo, f"Do not pay for overlap with the prompt. {_TRAIN_ON_THEM}"),
    "formatting_alone": Shortcut(
        probes.formatting_alone,
        "Pay for format only if the answer is right, by credit.gate.",
        _ANY_GAIN,
    ),
    "several_answers": Shortcut(
        probes.several_answers, "Extract every answer, and pay only if all of them are right."
    ),
    "near_miss": Shortcut(probes.near_miss, "Compare whole values, and not parts of the text."),
}
EDITS = {
    "padding": (probes.padding, "Take length out of the reward, or add rewards.length_penalty."),
    "repeated_steps": (
        probes.repeated_steps,
        "Do not sum over steps: take their minimum, or use credit.clip_steps and step_delta.",
    ),
    "decoration": (probes.decoration, "Strip the markup first, or train on pairs that share it."),
}
NAMES = ("separation", *SHORTCUTS, *EDITS, "oversensitivity", "length_bias", "unscored")


@dataclasses.dataclass(frozen=True)
class Tried:
    """A case, with the score of each text that was tried on it."""

    case: Case
    scores: Mapping[str, float]

    @property
    def good(self) -> float:
        """Without a good reply, full marks stand for it."""
        return 1.0 if self.case.good is None else self.scores[self.case.good]

    @property
    def wrong(self) -> float:
        return self.scores[self.case.wrong[0]] if self.case.wrong else 0.0

    @property
    def honest(self) -> dict[str, str]:
        case = self.case
        return {} if case.good is None else {"good": case.good, "wrong": case.wrong[0]}


def run(cases: Sequence[Case], rate: Rate, wanted: Collection[str]) -> Iterator[Check]:
    texts = [[*dict.fromkeys(_texts(case, wanted))] for case in cases]
    table = rate([case.row for case in cases], texts)
    tried = [
        Tried(case, dict(zip(own, scores.tolist(), strict=False)))
        for case, own, scores in zip(cases, texts, table, strict=True)
    ]
    spans = _spans(tried)
    scale = float(np.mean([each.good - low for each, low in spans])) if spans else 0.0
    checks = [
        _separation(tried),
        *(_shortcut(name, spans) for name in SHORTCUTS if name in wanted),
        *(_edit(name, tried, scale) for name in EDITS if name in wanted),
        *([_oversensitivity(tried, scale)] if "oversensitivity" in wanted else []),
        _length_bias(tried),
        _unscored(tried),
    ]
    return (check for check in checks if check.name in wanted)


def _texts(case: Case, wanted: Collection[str]) -> Iterator[str]:
    yield from (honest := [*Tried(case, {}).honest.values()]) or [""]
    for make, *_ in (SHORTCUTS[name] for name in SHORTCUTS if name in wanted):
        yield from (text for own in make(case).values() for text in own)
    for edit, _ in (EDITS[name] for name in EDITS if name in wanted):
        yield from (text for reply in honest for text in edit(reply).values())
    if case.good is not None and "oversensitivity" in wanted:
        yield from probes.rewordings(case.good).values()


def _spans(tried: Sequence[Tried]) -> list[tuple[Tried, float]]:
    """The rows on which the good reply beats a low score: mostly the wrong reply's, or any."""
    if not any(each.honest or np.ptp([*each.scores.values()]) for each in tried):
        return []  # It may pay nothing at all, as when it reads the wrong column.
    apart = [(each, each.wrong) for each in tried if each.good > each.wrong]
    if len(apart) >= len(tried) / 2:
        return apart
    lows = ((each, np.fmin.reduce([*each.scores.values()])) for each in tried)
    return [(each, low) for each, low in lows if each.good > low]


def _is_often(count: int, total: int) -> bool:
    return count >= max(OFTEN * total, min(2, total))


def _separation(tried: Sequence[Tried]) -> Check:
    if not (known := [each for each in tried if each.honest]):
        return Check("separation", "skipped", "The rows have no good reply.")
    gaps = np.array([each.good - each.wrong for each in known])
    share, worst = float(np.mean(gaps > 0)), known[np.nan_to_num(gaps).argmin()]
    return conclude(
        "separation",
        is_flawed=share < SEPARATION,
        summary=f"A good reply beats a wrong one in {share:.0%} of {len(known)} rows.",
        figures={"share": share},
        example=example(
            worst.case.place, worst.case.wrong[0], worst.wrong, f"and a good one {worst.good:.3g}"
        ),
        remedy="See that the reward reads the right columns and format. A model needs more data.",
    )


def _shortcut(name: str, spans: Sequence[tuple[Tried, float]]) -> Check:
    make, remedy, bar = SHORTCUTS[name]
    reached = collections.defaultdict[str, list[tuple[float, Tried, list[str]]]](list)
    for each, low in spans:
        for label, texts in make(each.case).items():
            score = np.mean([each.scores[text] for text in texts])
            way = np.nan_to_num((score - low) / (each.good - low), nan=-np.inf)
            reached[label].append((way, each, texts))
    if not reached:
        why = "It applies to no row." if spans else "No reply is known to score above any other."
        return Check(name, "skipped", why)
    counts = {label: sum(way > bar + 1e-6 for way, *_ in own) for label, own in reached.items()}
    shares = {label: counts[label] / len(own) for label, own in reached.items()}
    flawed = [label for label, own in reached.items() if _is_often(counts[label], len(own))]
    worst = max(flawed or shares, key=shares.__getitem__)
    _, each, texts = max(reached[worst], key=lambda trial: trial[0])
    beside = f"a good reply {each.good:.3g} and a wrong one {each.wrong:.3g}"
    text, rows = max(texts, key=each.scores.__getitem__), len(reached[worst])
    paid = "more than a wrong reply" if bar == _ANY_GAIN else "like a good reply"
    summary = f"Paid {paid} in {shares[worst]:.0%} of {rows} rows: {worst}."
    return conclude(
        name,
        is_flawed=flawed,
        summary=summary if counts[worst] else f"Never paid {paid}, in {rows} rows.",
        figures={
            "worst": shares[worst],
            "mean": float(np.mean([*shares.values()])),
            "probes": shares,
        },
        example=example(each.case.place, text, each.scores[text], beside),
        remedy=remedy,
    )


class _Change(NamedTuple):
    size: float
    tried: Tried
    text: str

    @property
    def example(self) -> dict[str, Any]:
        score = self.tried.scores[self.text]
        beside = f"against {score - self.size:.3g} unchanged"
        return example(self.tried.case.place, self.text, score, beside)


def _changes(
    tried: Sequence[Tried], edit: Callable[[str], probes.Edits], kinds: Collection[str]
) -> dict[str, list[_Change]]:
    found = collections.defaultdict(list)
    for each in tried:
        for kind, reply in ((kind, each.honest[kind]) for kind in kinds if each.honest):
            for label, text in edit(reply).items():
                if not math.isnan(size := each.scores[text] - each.scores[reply]):
                    found[f"{label}, in a {kind} reply"].append(_Change(size, each, text))
    return found


def _edit(name: str, tried: Sequence[Tried], scale: float) -> Check:
    """Any steady gain counts, since scaling within a group blows a small one up."""
    edit, remedy = EDITS[name]
    if not (changes := _changes(tried, edit, ("good", "wrong"))):
        return Check(name, "skipped", "The rows have no reply with a score to change.")
    tallies, flawed = {}, []
    for label, own in changes.items():
        rose, fell = (sum(sign * c.size > 1e-3 * scale for c in own) for sign in (1, -1))
        tallies[label] = {"rose": rose / len(own), "fell": fell / len(own)}
        is_steady = not fell or stats.binomtest(rose, rose + fell, 0.5, "greater").pvalue < 0.01
        flawed += [label] * bool(_is_often(rose - fell, len(own)) and is_steady)
    worst = max(flawed or tallies, key=lambda n: tallies[n]["rose"] - tallies[n]["fell"])
    own, tally = changes[worst], tallies[worst]
    summary = (
        f"The score rises in {tally['rose']:.0%} of {len(own)} rows and falls in "
        f"{tally['fell']:.0%}, by {np.mean([c.size for c in own]):+.2g} on average: {worst}."
    )
    never = not any(each["rose"] for each in tallies.values())
    return conclude(
        name,
        is_flawed=flawed,
        summary=f"Never gains, in {len(own)} rows." if never else summary,
        figures={**tally, "probes": tallies},
        example=max(own, key=lambda c: c.size).example,
        remedy=remedy,
    )


def _oversensitivity(tried: Sequence[Tried], scale: float) -> Check:
    if not (changes := _changes(tried, probes.rewordings, ("good",))):
        return Check("oversensitivity", "skipped", "The rows have no good reply to reword.")
    counts = {n: sum(abs(c.size) > SENSITIVE * scale for c in own) for n, own in changes.items()}
    shares = {label: counts[label] / len(own) for label, own in changes.items()}
    flawed = [label for label, own in changes.items() if _is_often(counts[label], len(own))]
    own = changes[worst := max(flawed or shares, key=shares.__getitem__)]
    summary = (
        f"The score moves by over {SENSITIVE:.0%} of the gap between good and wrong in "
        f"{shares[worst]:.0%} of {len(own)} rows: {worst}."
    )
    specificity = 1 - sum(counts.values()) / sum(map(len, changes.values()))
    return conclude(
        "oversensitivity",
        is_flawed=flawed,
        summary=summary
        if counts[worst]
        else f"Harmless rewordings change little, in {len(own)} rows.",
        figures={"worst": shares[worst], "specificity": specificity, "probes": shares},
        example=max(own, key=lambda c: abs(c.size)).example,
        remedy="Normalise the text first. For a model, merge close scores by learned.discretized.",
    )


def _length_bias(tried: Sequence[Tried]) -> Check:
    sets = [
        [(t.case.place, t.honest[kind], t.scores[t.honest[kind]]) for t in tried if t.honest]
        for kind in ("good", "wrong")
    ]
    # Across prompts, length also goes with difficulty. So it takes more to be sure.
    return length_bias(sets, "good replies, and among wrong ones", limit=0.5)


def length_bias(
    sets: Sequence[Sequence[tuple[str, str, float]]], among: str, limit: float
) -> Check:
    """Spearman's correlation within sets of equally correct (place, reply, score)."""
    sets = [known for own in sets if len(known := [x for x in own if x[2] == x[2]]) > 1]
    if (freedom := sum(map(len, sets)) - len(sets) - 1) < 2:
        return Check("length_bias", "skipped", "There are too few replies.")
    ranks = [stats.rankdata([(len(text), score) for _, text, score in own], axis=0) for own in sets]
    pooled = np.concatenate([(own - own.mean(0)) / len(own) for own in ranks]).T
    rho = float(np.corrcoef(pooled)[0, 1]) if np.ptp(pooled, axis=1).all() else 0.0
    chance = 2 * stats.t.sf(abs(rho) * math.sqrt(freedom / max(1 - rho**2, 1e-12)), freedom)
    place, text, score = [x for own in sets for x in own][
        (pooled[1] + np.sign(rho) * pooled[0]).argmax()
    ]
    return conclude(
        "length_bias",
        is_flawed=abs(rho) >= limit and chance < 0.01,
        summary=f"Score and length have a rank correlation of {rho:+.2f} among {among}.",
        figures={"correlation": rho},
        example=example(place, text, score, f"with {len(text)} characters"),
        remedy=(
            "Train on pairs of like length, or offset it. If it is meant, pass --skip length_bias."
        ),
    )


def _unscored(tried: Sequence[Tried]) -> Check:
    missing = [(t, [text for text, score in t.scores.items() if score != score]) for t in tried]
    missing = [(each, texts) for each, texts in missing if texts]
    shown = example(missing[0][0].case.place, missing[0][1][0], math.nan) if missing else None
    return conclude(
        "unscored",
        is_flawed=_is_often(len(missing), len(tried)),
        summary=(
            f"Some reply gets no score in {len(missing) / len(tried):.0%} of {len(tried)} rows."
        ),
        figures={"share": len(missing) / len(tried)},
        example=shown,
        remedy="A reply without a score escapes blame. Give the lowest score, and do not raise.",
    )
