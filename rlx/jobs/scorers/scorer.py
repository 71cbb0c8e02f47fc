"""A backbone and a head: from rows to features, and from features to a verdict."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from rlx import hosts
from rlx.checkpoints import read_flat
from rlx.compiling import program
from rlx.config import Component
from rlx.config.names import Column, Word, named
from rlx.data import comparisons, labels, stacking
from rlx.data.chat import Chat
from rlx.data.columns import as_text
from rlx.data.comparisons import Example
from rlx.data.image_rows import attach
from rlx.data.images import markers
from rlx.data.prompts import Prompt
from rlx.data.rows import Row
from rlx.data.templates import Template
from rlx.errors import InputError
from rlx.jobs.scorers.backbones import (
    Backbone,
    DecoderBackbone,
    EncoderBackbone,
    MicroBatch,
    for_reference,
)
from rlx.jobs.scorers.settings import ScorerSettings, is_scorer
from rlx.models import heads
from rlx.models.encoder_sources import is_encoder
from rlx.models.huggingface import SCORE_HEAD
from rlx.models.pooling import pool
from rlx.models.reading import Reader
from rlx.models.sources import as_run
from rlx.storage import RunFolder
from rlx.types import Rollouts, Variables
from rlx.verdicts import Features, Verdict, demands, read_by

logger = logging.getLogger("rlx")

Found = dict[str, np.ndarray]
"""Fields of `Features` that a backbone has computed."""


class Scorer:
    """It holds no trained weights. `params` has the head's, and the backbone's unless `frozen`.

    All hosts must call its methods together, with the same arguments.
    """

    def __init__(self, settings: ScorerSettings, terms: Iterable[Component] = ()) -> None:
        self.settings, self.head, self.members = settings, settings.head, [settings.head, *terms]
        self.reads, self.is_frozen = read_by(self.members), settings.backbone.frozen
        self.words, template = named(self.head, Word), settings.backbone.template
        self._template = None if template is None else Template(template)
        with hosts.failing_together():
            kind = EncoderBackbone if is_encoder(settings.model.name) else DecoderBackbone
        self.backbone: Backbone = kind(settings, self.reads, self.words)
        self.layout, self._reference = self.backbone.layout, self.backbone
        if settings.reference and "reference" in self.reads:
            self._reference = other = DecoderBackbone(for_reference(settings), self.reads, ())
            assert isinstance(self.backbone, DecoderBackbone)
            if other.model.chat.token_bytes != self.backbone.model.chat.token_bytes:
                raise InputError(f"The reference {settings.reference} has another tokenizer.")

    @property
    def chat(self) -> Chat:
        assert isinstance(self.backbone, DecoderBackbone)
        return self.backbone.model.chat

    def fingerprints(self) -> dict[str, str]:
        own = {"model": self.backbone.fingerprint()}
        is_other = self._reference is not self.backbone
        return own | ({"reference": self._reference.fingerprint()} if is_other else {})

    def fingerprint(self) -> str:
        return " and ".join(self.fingerprints().values())

    def view(self, row: Row, labelled: bool = False) -> tuple[Prompt, dict[str, Any]]:
        """A row's prompt, and the columns of the head, and if `labelled` of the loss too."""
        members = self.members if labelled else [self.head]
        columns = {n: labels.numbers(row, n) for member in members for n in named(member, Column)}
        for member in members:
            if check := demands(member).check:
                check(columns, **member.options)
        row = attach(row, self.settings.prompts.images)
        if not self._template:
            return row["prompt"], columns
        shown = "" if "prompt" in self._template.fields else markers(row)
        return shown + self._template.fill(row), columns

    def example(
        self,
        row: Row,
        completions: Sequence[Any],
        labelled: bool = False,
        as_steps: bool = False,
        critiques: Sequence[str] = (),
    ) -> Example:
        """The `completions` are one solution's steps, if it scores steps or is asked `as_steps`.

        A `labelled` row brings its own `critiques`.
        """
        prompt, columns = self.view(row, labelled)
        for name, value in columns.items():
            if isinstance(value, list):
                labels.listed(row, name, len(completions))
        own = self.settings.backbone
        if own.steps or as_steps:
            separator = own.separator if own.steps else ""
            example = comparisons.tokenize_steps(self.chat, prompt, completions, separator)
        elif request := own.critique.request:
            written = labels.listed(row, "critiques", len(completions)) if labelled else critiques
            critiques = list(map(as_text, written)) or [""] * len(completions)
            example = comparisons.tokenize_critiqued(
                self.chat, prompt, completions, request, critiques
            )
        elif not labels.is_blank(row.get("partial")) and labels.truth(row["partial"]):
            parts = [self.chat.encode_part(as_text(text)) for text in completions]
            example = Example(self.chat.encode(prompt), parts)
        else:
            example = self.backbone.tokenize(prompt, completions)
        example = example._replace(columns=columns)
        highest = max(map(max, [example.prompt, *example.completions]))
        if highest >= self.backbone.vocab:
            raise InputError(f"The text has token {highest}, which the reward model lacks.")
        return example

    def features(self, examples: Sequence[Example], size: int, found: Found) -> Features:
        """With fillers for all that is not `found`, and for completions that do not exist."""
        lengths, width = stacking.stack_lengths(examples, size), self.backbone.width
        each = lengths.shape
        shapes = {"prompt": (each[0], width), "logprobs": each, "reference": each, "mismatched": ()}
        shapes = {name: shape for name, shape in shapes.items() if name in self.reads}
        shapes["hidden"] = (*each, width)
        shapes |= {"logits": (*each, len(self.words))} if self.words else {}
        # Not zeros, at which a norm has no gradient.
        fields: Any = {name: np.ones(shape, np.float32) for name, shape in shapes.items()}
        if self.settings.backbone.critique.request:
            fields["predicted"] = stacking.stack_predicted(examples, size)
        columns: Any = stacking.stack_columns(examples, size)
        return merged(Features(lengths, **fields, columns=columns), found, lengths > 0, np)  # type: ignore[arg-type]

    def read(self, variables: Variables, examples: Sequence[Example], size: int) -> Found:
        parts = self.backbone.micro_batches(examples, size)
        return self.pool(self.backbone, variables, parts, (len(examples), size))

    def pool(
        self,
        backbone: Backbone,
        variables: Variables,
        parts: Sequence[MicroBatch],
        shape: tuple[int, int],
    ) -> Found:
        run, total = program(self.layout, pool, static_argnums=(0, 3)), Found()
        weights = {name: tree for name, tree in variables.items() if name != "head"}
        for rows, _ in parts:
            found = jax.device_get(run(backbone.pooling, weights, rows, shape))
            total = {name: total.get(name, 0) + value for name, value in found.items()}
        return total

    def read_reference(self, examples: Sequence[Example], size: int) -> Found:
        if "reference" not in self.reads:
            return {}
        parts, shape = self._reference.micro_batches(examples, size), (len(examples), size)
        found = self.pool(self._reference, self._reference.base, parts, shape)
        return {"reference": found["logprobs"]} if found else {}

    def log_ratios(self, params: Variables, rollouts: Rollouts) -> Float[np.ndarray, "B G T"]:
        """Of each token: its log-prob under these weights, less that under the reference."""

        def read(backbone: Backbone, variables: Variables) -> np.ndarray:
            assert isinstance(backbone, DecoderBackbone)
            weights = {name: tree for name, tree in variables.items() if name != "head"}
            return Reader(backbone.blueprint, backbone.compute, weights).read(rollouts)

        own = read(self.backbone, self.frozen | params)
        return own - read(self._reference, self._reference.base)

    def read_fixed(self, examples: Sequence[Example], size: int) -> Found:
        """The features that no training changes."""
        own = self.read(self.frozen, examples, size) if self.is_frozen else {}
        return own | self.read_reference(examples, size)

    def verdict(
        self, params: Variables, examples: Sequence[Example], size: int, fixed: Found
    ) -> Verdict:
        """As NumPy arrays, outside training."""
        own = {} if self.is_frozen else self.read(self.frozen | params, examples, size)
        features = self.layout.put(self.features(examples, size, fixed | own))
        return jax.device_get(
            program(self.layout, heads.apply)(self.head, params["head"], features)
        )

    @property
    def frozen(self) -> Variables:
        """The part of the backbone that is not trained."""
        return self.backbone.base if self.is_frozen or self.settings.model.lora.rank else {}

    def abstract(self, like: Features) -> Variables:
        """The shapes of `params`. A head's may depend on the columns in features `like` these."""
        head = jax.eval_shape(heads.initialize, self.head, like, jax.random.key(0))
        own = {} if self.is_frozen else self.backbone.abstract
        return own | {"head": self.layout.describe(head)}

    def start(self, like: Features, key: jax.Array) -> Variables:
        """The first `params`. Those of the starting model's head that fit this one carry over."""
        fresh = jax.device_get(_initialize(self.head, like, jax.random.fold_in(key, 1)))
        stored = self.stored_head()
        kept = {
            name: x for name, x in stored.items() if name in fresh and fresh[name].shape == x.shape
        }
        if stored:
            new = ", ".join(sorted(fresh.keys() - kept.keys())) or "none"
            logger.info("The head keeps %d trained weights. New ones: %s.", len(kept), new)
        own = {} if self.is_frozen else self.backbone.trainable(key)
        return own | {"head": self.layout.put(fresh | kept)}

    def stored_head(self) -> dict[str, np.ndarray]:
        """That of the starting model, if it is a scorer."""
        if not is_scorer(name := self.settings.model.name):
            return {}
        if run := as_run(name):
            tree = read_flat(
                RunFolder(run[0]), self.backbone.manifest, "params.head", self.layout.mesh
            )
            return jax.device_get(tree)
        if not isinstance(self.backbone, DecoderBackbone):
            raise InputError(f"{name} is a classifier on an encoder. Only those on decoders load.")
        tensors = self.backbone.model.pretrained.tensors
        shape = tuple(tensors[SCORE_HEAD].get_shape()) if SCORE_HEAD in tensors else None
        if shape != (1, self.backbone.width):
            raise InputError(f"{name} should give one score, but its {SCORE_HEAD} is {shape}.")
        return {"score.kernel": tensors[SCORE_HEAD][:].astype(np.float32).T}


def merged(old: Features, new: Mapping[str, Any], present: Any, xp: Any) -> Features:
    """The `new` features of the completions that are `present`, and elsewhere the `old`."""
    # A prompt's state is read beside the first completion that exists.
    has_prompt = xp.take_along_axis(present, old.exists.argmax(1, keepdims=True), 1)[:, 0]

    def choose(name: str) -> Any:
        own = {"prompt": has_prompt, "mismatched": present.any()}.get(name, present)
        wide = own.reshape(own.shape + (1,) * (new[name].ndim - own.ndim))
        return xp.where(wide, new[name], getattr(old, name))

    return old.replace(**{name: choose(name) for name in new})


_initialize = jax.jit(heads.initialize)
