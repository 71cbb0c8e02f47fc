"""How an RL run measures its policy on the held-out prompts."""

import jax
import numpy as np
from jaxtyping import Float

from rlx.data.batches import Prompts
from rlx.evals.measures import Evaluated
from rlx.evals.policy import summarize
from rlx.evals.search import running
from rlx.jobs.actor import Actor, Online
from rlx.jobs.base import Purpose, Report, key_for
from rlx.jobs.learner import Learner
from rlx.jobs.rl_settings import RLSettings
from rlx.jobs.rl_state import State
from rlx.rewards.rollouts import Graded
from rlx.types import Rollouts, Variables


class Evaluator:
    """Every evaluation draws the same random numbers, so that steps differ by their weights."""

    def __init__(self, settings: RLSettings, actor: Actor, learner: Learner) -> None:
        self.settings, self.actor, self.learner, self.model = settings, actor, learner, actor.model
        self._graded_start: Graded | None = None

    def __call__(self, state: State, prompts: Prompts) -> Report:
        settings, online = self.settings, state.online_params
        graded = self._answer(state.weights(self.model.frozen), prompts, online)
        metrics = summarize(graded, settings.correct_channels)
        evaluated = Evaluated(
            graded,
            settings.correct_channels,
            lambda: self._start_answers(prompts, online),
            lambda: self._log_ratios(graded.rollouts),
        )
        for measure in settings.evaluation.measures.values():
            metrics |= measure(evaluated)
        if settings.evaluation.search:
            metrics |= self._search(self.model.frozen | state.params, prompts, online)
        metrics["dropped_prompts"] = prompts.dropped
        faults = graded.faults(settings.grading.max_unscored)
        score = None if faults else metrics.get("accuracy", metrics["reward"])
        return Report(metrics, graded.records(), faults=faults, score=score)

    @property
    def _key(self) -> jax.Array:
        return key_for(self.settings.seed, Purpose.EVALUATE)

    def _answer(self, variables: Variables, prompts: Prompts, online: Online) -> Graded:
        own, trained_at = self.settings.evaluation, self.settings.sampling.temperature
        temperature = trained_at if own.temperature is None else own.temperature
        return self.actor.sample_and_grade(
            variables, prompts, self._key, online, group_size=own.samples, temperature=temperature
        )

    def _start_answers(self, prompts: Prompts, online: Online) -> Graded:
        if online or not self._graded_start:  # A reward that learns has to grade them again.
            self._graded_start = self._answer(self.model.base, prompts, online)
        return self._graded_start

    def _log_ratios(self, rollouts: Rollouts) -> Float[np.ndarray, "B G"]:
        own = np.asarray(rollouts.logprobs) - self.learner.predict(self.model.base, rollouts)
        return np.where(rollouts.mask, own, 0).sum(-1)

    def _search(self, variables: Variables, prompts: Prompts, online: Online) -> dict[str, float]:
        settings, own = self.settings, self.settings.evaluation
        temperature = own.temperature or settings.sampling.temperature
        context = self.actor.search(variables, prompts, self._key, online, temperature=temperature)
        found = running.run(context, own.search, own.budgets, settings.grading.max_unscored)
        return {
            f"search/{name}{f'@{result.n}' if own.budgets else ''}/{metric}": value
            for name, results in found.items()
            for result in results
            for metric, value in result.metrics.items()
        }
