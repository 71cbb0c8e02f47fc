"""Going on with replies that have begun: to their end, for some tokens, or for one step."""

import bisect
import dataclasses
import itertools
import re
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from rlx.data.forced import Forced, force
from rlx.data.replies import ReplySettings, Steps
from rlx.sampling.sampler import Sampler
from rlx.types import End, Rollouts, Variables

_PLAIN_TEXT = re.compile(r"(?:[^\\.^$*+?{}\[\]|()]|\\[^A-Za-z0-9]|\\[nt])+")


@dataclasses.dataclass(frozen=True)
class Draft:
    """A reply, as far as it has been written."""

    group: int  # The place of its prompt.
    tokens: tuple[int, ...] = ()
    logprobs: tuple[float, ...] = ()
    entropy: tuple[float, ...] = ()
    end: End | None = None  # None while it can go on.

    @property
    def is_cut_off(self) -> bool:
        """Whether it ran into the limit on tokens."""
        return self.end is End.LIMIT

    def first(self, count: int) -> "Draft":
        """Cut back to so many tokens."""
        if count >= len(self.tokens):
            return self
        return Draft(self.group, self.tokens[:count], self.logprobs[:count], self.entropy[:count])


def drafts_of(rollouts: Rollouts) -> list[list[Draft]]:
    fields = map(rollouts.unpadded, (rollouts.tokens, rollouts.logprobs, rollouts.entropy))
    return [
        [
            Draft(b, tuple(tokens), tuple(logprobs), tuple(entropy), End(end))
            for tokens, logprobs, entropy, end in zip(*group, strict=True)
        ]
        for b, group in enumerate(zip(*fields, rollouts.ends.tolist(), strict=True))
    ]


class Writer:
    """A policy that goes on with drafts of its replies to some prompts.

    Searches and batch rewards are given one. All hosts must call it together, with the same
    arguments.
    """

    def __init__(
        self,
        sampler: Sampler,
        variables: Variables,
        prompts: Sequence[Sequence[int]],
        reply: ReplySettings,
        **changes: Any,
    ) -> None:
        """`changes` are to the sampler's settings, such as its temperature."""
        self.sampler, self.variables, self.prompts, self.reply = sampler, variables, prompts, reply
        self.changes, self.max_tokens = changes, sampler.settings.max_tokens
        self.spent = np.zeros(len(prompts), int)  # Tokens drawn for each prompt, kept or not.

    @property
    def roots(self) -> list[Draft]:
        """An empty draft for each prompt."""
        return [Draft(b) for b in range(len(self.prompts))]

    def extend(
        self,
        drafts: Sequence[Draft],
        key: jax.Array,
        count: int = 1,
        tokens: int | None = None,
        stop: tuple[str, ...] = (),
    ) -> list[list[Draft]]:
        """`count` continuations of each draft, which is prefilled once for them all.

        They pause after `tokens` new ones, or a text in `stop`. A draft that has ended is repeated.
        """
        found = [[self._ended(draft)] * count for draft in drafts]
        live = [n for n, (draft, *_) in enumerate(found) if draft.end is None]
        if not live:
            return found
        starts = [[*self.prompts[drafts[n].group], *drafts[n].tokens] for n in live]
        room = [self.max_tokens - len(drafts[n].tokens) for n in live]
        more = self.sampler(
            self.variables,
            self.sampler.padded(starts),
            key,
            limits=np.minimum(room, tokens or self.max_tokens).tolist(),
            group_size=count,
            stop=(*self.sampler.settings.stop, *stop),
            **self.changes,
        )
        for n, endings in zip(live, drafts_of(more), strict=False):
            found[n] = [self._ended(_joined(drafts[n], ending)) for ending in endings]
            self.spent[drafts[n].group] += sum(len(ending.tokens) for ending in endings)
        return found

    def step(
        self,
        drafts: Sequence[Draft],
        key: jax.Array,
        count: int = 1,
        tokens: int | None = None,
    ) -> list[list[Draft]]:
        """As `extend`, until one more step is known to have ended.

        The devices can stop only at plain text. With any other rule for steps they write on, to
        `tokens` or the end, and the surplus is dropped, though it counts as spent.
        """
        stop = () if self.reply.splitter else _as_stop(self.reply.step_end)
        found = self.extend(drafts, key, count, tokens, stop)
        pending = [
            (n, g) for n, draft in enumerate(drafts) if draft.end is None for g in range(count)
        ]
        for turn in itertools.count(2**30):
            short = []  # They stopped at a delimiter that ends no step, as after a blank line.
            for n, g in pending:
                draft, old = found[n][g], len(drafts[n].tokens)
                if pause := self._pause(draft, old):
                    found[n][g] = draft.first(pause)
                elif draft.end is None and len(draft.tokens) - old < (tokens or self.max_tokens):
                    short.append((n, g))
            if not (pending := short):
                break
            again = [found[n][g] for n, g in short]
            more = self.extend(again, jax.random.fold_in(key, turn), 1, tokens, stop)
            for (n, g), (draft,) in zip(short, more, strict=True):
                found[n][g] = draft
        return found

    def text(self, draft: Draft) -> str:
        """The draft as a reward would read it."""
        return self.sampler.text(draft.tokens)

    def steps(self, draft: Draft) -> Steps:
        """The draft, cut into steps by `config.reply`."""
        return self.reply.cut(
            self.text(draft), self.sampler.chat.pieces(draft.tokens), draft.entropy
        )

    def step_ends(self, draft: Draft) -> list[int]:
        """The number of tokens up to the end of each step."""
        return np.bincount(np.array(self.steps(draft).ids, int)).cumsum().tolist()

    def rollouts(self, groups: Sequence[Sequence[Draft]]) -> Rollouts:
        """Of equal groups of drafts, each with one prompt. One that can go on is not finished."""
        prompts = [self.prompts[group[0].group] for group in groups]
        forced = [[Forced(target=draft.tokens) for draft in group] for group in groups]
        found: Any = force(prompts, forced, self.max_tokens)
        drafts = [draft for group in groups for draft in group]
        found.logprobs[found.mask] = [x for draft in drafts for x in draft.logprobs]
        found.entropy[found.mask] = [x for draft in drafts for x in draft.entropy]
        found.ends.flat = [draft.end or End.LIMIT for draft in drafts]
        return found

    def _pause(self, draft: Draft, old: int) -> int | None:
        """The first length over `old` at which any word would be in a later step.

        It must not depend on the tokens that it drops, or drawing those again would bias them. The
        entropy of the next one may count, since the earlier ones decide that.
        """
        pieces, entropy = self.sampler.chat.pieces(draft.tokens), [*draft.entropy, 0.0]

        def steps_with_a_word(length: int) -> int:
            tokens = [*pieces[:length], "x"]
            sampled = (tokens, entropy[: length + 1]) if self.reply.splitter else ()
            return len(self.reply.cut("".join(tokens), *sampled).texts)

        before = steps_with_a_word(old)
        return next(
            (n for n in range(old + 1, len(pieces) + 1) if steps_with_a_word(n) > before), None
        )

    def _ended(self, draft: Draft) -> Draft:
        """The host decides, since a stop string may begin before the new tokens do."""
        if draft.end is not None or not draft.tokens:
            return draft
        chat, stops = self.sampler.chat, self.sampler.settings.stop
        if stops and any(stop in chat.decode(draft.tokens) for stop in stops):
            lengths = range(1, len(draft.tokens) + 1)
            needed = bisect.bisect_left(
                lengths, True, key=lambda n: any(s in chat.decode(draft.tokens[:n]) for s in stops)
            )
            return dataclasses.replace(draft.first(needed + 1), end=End.STOP_STRING)
        if draft.tokens[-1] in chat.eos_ids:
            return dataclasses.replace(draft, end=End.EOS)
        is_full = len(draft.tokens) >= self.max_tokens
        return dataclasses.replace(draft, end=End.LIMIT) if is_full else draft


def _as_stop(pattern: str) -> tuple[str, ...]:
    """The text that a regular expression stands for, if it is plain text."""
    if not _PLAIN_TEXT.fullmatch(pattern):
        return ()
    return (re.sub(r"\\(.)", lambda m: {"n": "\n", "t": "\t"}.get(m[1], m[1]), pattern),)


def _joined(draft: Draft, more: Draft) -> Draft:
    return Draft(
        draft.group,
        draft.tokens + more.tokens,
        draft.logprobs + more.logprobs,
        draft.entropy + more.entropy,
    )
