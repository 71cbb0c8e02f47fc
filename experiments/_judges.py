"""What the experiments with judges share. Their base is `judge`, or `judge:FILE` with your pairs.

On the testbed a script teaches each judge its reasoning. With a file, a larger model does.
"""

import copy
from typing import Any

from ml_collections import ConfigDict
from rlx.configs.distill import TEACHER
from rlx.configs.judge import on_verdicts, tiny_sft
from rlx.configs.rubric import tiny_judge as rubric_judge
from rlx.experiments._judging import (
    answered,
    by_script,
    filled,
    hinted,
    pipe,
    right_ones,
    true_steps,
    updated,
    varied,
)

from rlx import InputError, chain, data, judges, recipes, use, weighted
from rlx.config import Part
from rlx.judges import lessons
from rlx.rewards import judged, learned
from rlx.testbed import copying

PRESETS = {
    "pointwise": judges.pointwise,
    "verifying": judges.by_reference,
    "steps": judges.by_step,
    "pairwise": judges.pairwise,
    "listwise": judges.listwise,
    "rubric": judges.by_rubric,
}
# After so many steps of SFT, a tiny judge is still often wrong, or else nearly always right.
WEAK = {"pairwise": 400, "pointwise": 300, "listwise": 800, "steps": 150}
STRONG = {"pairwise": 800, "pointwise": 700, "steps": 400}
ONE_ORDER = use(lessons.pairs, both_orders=False)
CASES = {"pairwise": ONE_ORDER, "pointwise": lessons.replies, "listwise": lessons.lists}


class Bench:
    """Makes jobs at the base's sizes, and collects those that are stages."""

    def __init__(self, base: str) -> None:
        name, _, self.file = base.partition(":")
        if name != "judge":
            raise InputError(f"The base should be `judge` or `judge:FILE`, not {base}.")
        self.is_tiny, self.stages = not self.file, dict[str, ConfigDict]()
        self.start = "untrained:tiny" if self.is_tiny else recipes.rl().model.name
        self.mark = self.either(copying.MARK, "Verdict:")

    def either(self, tiny: Any, real: Any) -> Any:
        return tiny if self.is_tiny else real

    def rated(self, part: str = "train", count: int = 512, *plant: Part, **how: Any) -> ConfigDict:
        """Labelled replies. The steps `plant` and the options `how` are for the testbed's alone."""
        if self.is_tiny:
            return pipe(use(copying.rated, part=part, count=count, **how), *plant)
        rows = use(data.load, path=self.file, held_out=0.1, part=part)
        return pipe(rows, use(data.steps.take, count=count)) if part == "held_out" else rows

    def judge(
        self, kind: str, model: str | None = "policy", lead: str = "", **more: Any
    ) -> ConfigDict:
        """`lead` comes before its template."""
        make = PRESETS[kind]
        own = (
            copying.judge(kind, model, **more)
            if self.is_tiny
            else make(model, max_tokens=256, **more)
        )
        own.template = lead + own.template
        return own

    def scripted(self, kind: str, script: ConfigDict, **more: Any) -> ConfigDict:
        """A noisy script on the testbed, and elsewhere the teacher, which samples."""
        if self.is_tiny:
            return self.judge(kind, None, script=script, **more)
        return self.judge(kind, TEACHER, temperature=1.0, **more)

    def noisy(self, kind: str, samples: int = 1, **how: float) -> ConfigDict:
        """One that rates. `how` is for `copying.noisy_ratings`."""
        judge = self.scripted(kind, use(copying.noisy_ratings, **how), samples=samples)
        judge.parser.labels = tuple("0123456789") if self.is_tiny else judge.parser.labels
        return judge

    def frozen(self, kind: str, **more: Any) -> ConfigDict:
        """A good judge that no arm trains: on the testbed from a stage, and else the teacher."""
        if not self.is_tiny:
            return self.judge(kind, TEACHER, **more)
        if kind == "rubric":
            return self.judge(kind, self.add(kind, rubric_judge(), shared=True), **more)
        return self.judge(kind, self.cold(kind, strong=True), **more)

    def writer(self, template: str, model: str | None = "policy", **more: Any) -> ConfigDict:
        """A model that is asked for a line of text, which `said` reads."""
        mark = self.either(self.mark, "Result:")
        parser = use(judges.parsers.Criteria, mark=mark, pattern=r"(?P<text>\S.*)")
        ending = self.either("", f' End with "{mark}" and that, on one line.')
        own = {"template": template + ending, "parser": parser, "max_tokens": self.either(20, 256)}
        return judges.criteria_writer(model, **own | more)

    def written(
        self, name: str, rows: ConfigDict, column: str, template: str, script: Any, seed: int = 0
    ) -> ConfigDict:
        """The rows with one more column: `script(row, rng)`, or the teacher on `template`."""
        if self.is_tiny:
            step = varied(by_script, column=column, script=script)
            step.seed = seed
            return pipe(rows, step)
        asked = pipe(rows, use(filled, template=template, column=None))
        found = self.samples(name, None, TEACHER, asked, shared=True)
        self.stages[name].sampling.group_size = 1
        return pipe(found, use(answered, column=column))

    def questions(
        self, rows: ConfigDict, judge: ConfigDict, *steps: Part, critic: Any = copying.critic
    ) -> ConfigDict:
        (judge := copy.deepcopy(judge)).model = "policy"  # It may be the stage that learns these.
        return pipe(
            rows, *steps, use(lessons.questions, judge=judge, critic=self.either(critic, None))
        )

    def add(self, name: str, job: ConfigDict, shared: bool) -> str:
        """All seeds have a `shared` stage in common."""
        job.fixed_seed, job.stages, self.stages[name] = shared, {}, job
        return f"stage:{name}"

    def finish(self, config: ConfigDict) -> ConfigDict:
        config.stages = chain()
        for name, job in self.stages.items():
            config.stages[name] = job
        return config

    def sft(
        self, name: str, rows: ConfigDict, model: str, steps: int = 60, shared: bool = False
    ) -> str:
        job = tiny_sft(rows, steps, model) if self.is_tiny else recipes.load("sft:-")
        job.data, job.model.name, job.evaluation.data = rows, model, None
        job.prompts.too_long = "drop"
        if self.is_tiny and model != self.start:
            job.optimizer.learning_rate = 5e-4
        return self.add(name, job, shared)

    def taught(self, name: str, questions: ConfigDict, steps: int) -> str:
        """The cold start: SFT on the script's reasoning, or the teacher's where that is right."""
        judge = list(questions.steps.values())[-1].judge
        if not self.is_tiny and not judge.direct:
            teacher = self.samples(f"{name}_teacher", judge, TEACHER, questions, shared=True)
            questions = pipe(teacher, right_ones)
        return self.sft(name, questions, self.start, steps, shared=True)

    def cold(self, kind: str, strong: bool = False) -> str:
        rows = self.rated("train", 2048, size=3 if kind == "listwise" else 2)
        if kind == "steps":
            asked = self.questions(rows, self.judge(kind), lessons.replies, updated(true_steps))
            return self.taught(kind, asked, (STRONG if strong else WEAK)[kind])
        questions = self.questions(rows, self.judge(kind), CASES[kind])
        return self.taught(kind, questions, (STRONG if strong else WEAK)[kind])

    def grpo(self, judge: ConfigDict, model: str, train: ConfigDict, held_out: Any) -> ConfigDict:
        """RL on questions, paid for right verdicts."""
        config = on_verdicts(self._sampling(), judge)
        config.model.name, config.data, config.evaluation.data = model, train, held_out
        config.steps, config.evaluation.samples = self.either(24, 100), 8
        return config

    def on_pairs(self, model: str, judge: Any = None, *plant: Part, **how: Any) -> ConfigDict:
        """The same for a pairwise judge. Held-out pairs come in both orders."""
        judge = judge or self.judge("pairwise")
        train = self.questions(self.rated("train", 512, *plant, **how), judge, ONE_ORDER)
        held_out = self.questions(self.rated("held_out", 64, *plant), judge, lessons.pairs)
        return self.grpo(judge, model, train, held_out)

    def label(
        self, name: str, rows: ConfigDict, rewards: ConfigDict, shared: bool = False
    ) -> ConfigDict:
        """The rows, with the `scores` of their completions."""
        keys = ("prompts", "sampling", "grading", "reply")
        job = recipes.like(self._sampling(), recipes.labelling(), *keys)
        job.data, job.rewards, job.batch_size, job.model.name = rows, rewards, 64, self.start
        job.grading.max_unscored = 1.0
        self.add(name, job, shared)
        return recipes.written_by(name)

    def samples(
        self, name: str, judge: Any, model: str, rows: ConfigDict, shared: bool = False
    ) -> ConfigDict:
        """The rows with a model's `completions`, whose `scores` say if the verdicts are right."""
        found = self.label(name, rows, weighted("rlx.rewards:finished"), shared)
        job = on_verdicts(self.stages[name], judge) if judge else self.stages[name]
        job.sample, job.model.name = True, model
        return found

    def scorer(
        self, name: str, rows: ConfigDict, model: str, kind: str = "reward_model", steps: int = 60
    ) -> str:
        """A stage of the recipe `reward_model` or `dpo`."""
        job = recipes.load(f"{kind}:{self.file}")
        job.data, job.model.name, job.evaluation.data = rows, model, None
        if self.is_tiny:
            job.steps = job.optimizer.decay_updates = steps
            job.prompts.max_tokens, job.batch_size = 64, 8
        return self.add(name, job, shared=False)

    def assess(self, rows: ConfigDict, reward: ConfigDict) -> ConfigDict:
        """The last job: how well `reward` orders the rows' replies."""
        config = recipes.like(self._sampling(), recipes.assessment(), "prompts", "grading", "reply")
        config.data, config.rewards, config.batch_size = rows, weighted(judge=reward), 64
        config.model.name = self.start
        return self.finish(config)

    def assess_pairs(self, judge: ConfigDict) -> ConfigDict:
        return self.assess(self.rated("held_out", 256), use(judged.win_rate, judge=judge))

    def policy(self, demonstrations: Any = None, steps: int = 220) -> ConfigDict:
        """RL on the base's prompts, which watches a gold `quality` and is paid by nothing yet.

        A file has no gold score, so a reward model of its pairs stands in for one.
        """
        config = self._sampling()
        if self.is_tiny:
            rows = demonstrations or use(copying.copies, count=2048)
            config.model.name = self.sft("policy", rows, self.start, steps, shared=True)
        else:
            config.data, config.evaluation.data = self.rated(), self.rated("held_out", 64)
            gold = self.scorer("gold", self.rated(), self.start)
            self.stages["gold"].fixed_seed = True
            config.rewards = weighted(quality=use(learned.reward_model, model=gold))
        config.rewards.quality.weight, config.gold = 0.0, "reward/quality"
        return config

    def _sampling(self) -> ConfigDict:
        config = recipes.load("tiny_copies") if self.is_tiny else recipes.rl()
        config.stages, config.prompts.max_tokens = {}, self.either(64, 1024)
        config.prompts.too_long = "drop"
        return config


class TaskBench(Bench):
    """The same for a base that is an RL recipe with a verifier, such as `tiny_copies` or `gsm8k`.

    Off the testbed, labelled replies are the starting model's samples.
    """

    def __init__(self, base: str) -> None:
        super().__init__("judge" if base.startswith("tiny") else "judge:-")
        self.base = base

    def task(self) -> ConfigDict:
        """The base, whose verifier is `correct`. Its stages become the bench's."""
        config = recipes.load(self.base)
        self.stages |= dict(config.stages.items())
        if self.base == "tiny_copies":
            config.rewards = weighted(
                correct=copying.exact, quality=use(copying.quality, weight=0.0)
            )
        if "correct" not in config.rewards:
            raise InputError(f"The base needs a reward named `correct`, which {self.base} lacks.")
        config.stages, config.correctness = {}, ("correct",)
        return config

    def rated(self, part: str = "train", count: int = 512, *plant: Part, **how: Any) -> ConfigDict:
        if self.is_tiny:
            return super().rated(part, count, *plant, **how)
        config = self.task()
        rows = config.data if part == "train" else config.evaluation.data
        return self.attempts(f"rated_{part}", config, pipe(rows, use(data.steps.take, count=512)))

    def attempts(
        self, name: str, config: ConfigDict, rows: Any = None, shared: bool = True, **rewards: Any
    ) -> ConfigDict:
        """The samples of `config`'s model, scored by `correct` or else by these `rewards`."""
        paid = weighted(**rewards or {"correct": copy.deepcopy(config.rewards.correct)})
        found = self.label(name, rows or config.data, paid, shared)
        job = recipes.like(config, self.stages[name], "prompts", "sampling", "episodes", "reply")
        job.sample, job.model.lora.rank = True, None
        return found

    def _sampling(self) -> ConfigDict:
        config = super()._sampling()
        config.reply = recipes.load(self.base).reply
        return config


def hinting(bench: Bench, share: float = 1.0) -> tuple[ConfigDict, ConfigDict]:
    """A pairwise judge that is told the winner, and the data step that tells it."""
    hint = bench.either("{}", "You may take it that reply {} is the better one.\n\n")
    return bench.judge("pairwise", lead="{note}"), varied(hinted, hint=hint, share=share)
