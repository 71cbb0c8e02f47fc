"""Two groups of replies for a batch reward to grade, and PyTorch to check it with."""

import contextlib

import jax
import numpy as np
import torch

from rlx import credit, use, weighted
from rlx.data.forced import Forced, force
from rlx.jobs.base import parse_settings
from tests import toys

ROWS = [{"prompt": "one", "answer": "7"}, {"prompt": "three", "answer": "1+3=42"}]
REPLIES = [["x+y+z=7", "x+x=8", "q"], ["d+e=42", "=5", "f+g+h"]]


def close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-4, rtol=1e-4)


def right(completion, answer):
    return completion.partition("=")[2] == answer.rpartition("=")[2]


def rows():
    return ROWS


def make_bench(toy_config, toy_model):
    """Grades REPLIES, and runs the toy model in PyTorch."""
    model = toys.torch_model(toy_model)

    class Bench:
        config = toy_config

        def grade(self, reward, replies=REPLIES, **options):
            toy_config.data, toy_config.evaluation.data = use(rows), None
            toy_config.rewards = weighted(right=right, r=use(reward, **options))
            toy_config.credit, toy_config.shuffle = {"reduce": use(credit.reduce)}, False
            toy_config.reply.step_end, toy_config.reply.answer_mark = r"\+", "="
            toy_config.sampling.max_tokens = 8
            kind, settings = parse_settings(toy_config)
            with contextlib.ExitStack() as cleanup:
                job = kind(settings, cleanup)
                self.chat, prompts = job.model.chat, job.collector.batches.at(0)
                self.prompts = prompts.tokens
                forced = [[Forced((), self.ids(text)) for text in group] for group in replies]
                finish = job.actor.start_grading(prompts, force(self.prompts, forced, 8))
                return finish(job.model.base, jax.random.key(0)).outcomes["r"]

        def ids(self, text, ended=True):
            return self.chat.tokenizer.encode(text, add_special_tokens=False) + [1] * ended

        def run(self, b, tokens, model=model, prompt=None):
            """The logits before each token, and the hidden state at each."""
            prompt = prompt or self.prompts[b]
            with torch.no_grad():
                out = model(torch.tensor([prompt + tokens]), output_hidden_states=True)
            return out.logits[0, len(prompt) - 1 : -1], out.hidden_states[-1][0, len(prompt) :]

        def logprobs(self, b, tokens, **how):
            return self.run(b, tokens, **how)[0].log_softmax(-1)[range(len(tokens)), tokens].numpy()

        def each(self, fn):
            return [[fn(b, text) for text in group] for b, group in enumerate(REPLIES)]

    return Bench()
