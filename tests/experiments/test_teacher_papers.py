"""The papers in which another model teaches or judges, against worked examples and PyTorch."""

import contextlib
import dataclasses
import functools
import itertools
import sqlite3
import types

import jax
import numpy as np
import pytest
import torch
from rlx.experiments.advantages import smopd
from rlx.experiments.intrinsic import _approval, _raters, flr
from rlx.experiments.intrinsic._steering import Patch, choose_heads
from rlx.experiments.preference import cream, masters
from rlx.experiments.verifiers import contrastive_sql
from scipy.stats import kendalltau

import rlx
from rlx import InputError, credit, losses, recipes, rewards, use
from rlx.data import comparisons, demonstrations, stacking
from rlx.data.chat import open_chat
from rlx.data.forced import Forced, force
from rlx.data.labels import labels_of
from rlx.jobs.base import parse_settings
from rlx.jobs.editing import prune
from rlx.models.policy import ComputeSettings
from rlx.models.reading import Reader
from rlx.rewards import Sample
from rlx.rewards.batch import Groups
from rlx.testbed import tables
from rlx.types import Channel, Rollouts
from rlx.verdicts import Features, Verdict
from tests import toys

close = functools.partial(np.testing.assert_allclose, atol=1e-4, rtol=1e-4)
REPLIES = {"one": ["x", "zzz", "x"], "three": ["de", "f", "12"]}
ASKING = {"question": "{prompt}={reply}?", "yes": "y", "no": "n"}


def settings_of(config):
    return parse_settings(config)[1]


def advantages(config, **channels):
    """By the config's own chain and weights."""
    settings, shape = settings_of(config), np.shape(next(iter(channels.values())))
    chain, rollouts = list(settings.credit.values()), Rollouts.blank(shape[0], 1, shape[1], 1)
    scores = {
        name: Channel(np.float32(x), np.ones(shape, bool), settings.rewards[name].weight)
        for name, x in channels.items()
    }
    return jax.jit(credit.run)(chain, scores, rollouts, credit.start(chain))[0]["total"].values


@pytest.fixture(scope="module")
def toy(toy_model):
    """The toy model as a reader whose sampler is not at temperature 1, and in PyTorch."""
    blueprint, variables = toys.load(toy_model)
    reader = Reader(blueprint, ComputeSettings(row_tokens=64, pad_rows=True), variables, 0.5)
    chat, model = open_chat(toy_model, [0, 1]), toys.torch_model(toy_model)

    def groups(replies=REPLIES, seed=0):
        forced = [[Forced((), chat.encode_part(r, True)) for r in own] for own in replies.values()]
        rollouts = force(list(map(chat.encode, replies)), forced)
        samples = {
            b: [Sample({"prompt": prompt}, reply, True, 1) for reply in own]
            for b, (prompt, own) in enumerate(replies.items())
        }
        box = types.SimpleNamespace
        views = (box(samples=samples), rollouts, box(start=""), None, lambda _: reader)
        return Groups(*views, None, None, box(chat=chat), {}, seed)

    def run(text, patch=None):
        """The log-probs after each token, and the heads' outputs at the last."""
        seen = []

        def tap(_, inputs):
            heads, n = inputs[0][0, -1].view(4, 8), len(seen)
            if patch:
                heads[patch.chosen[n]] = torch.tensor(patch.values[n][patch.chosen[n]])
            seen.append(heads.numpy().copy())

        with torch.no_grad(), contextlib.ExitStack() as hooks:
            for layer in model.model.layers:
                hooks.enter_context(layer.self_attn.o_proj.register_forward_pre_hook(tap))
            logits = model(torch.tensor([chat.encode_part(text)])).logits[0]
        return logits.log_softmax(-1).numpy(), np.array(seen)

    return types.SimpleNamespace(reader=reader, chat=chat, model=model, groups=groups, run=run)


def test_gdpo_separates_groups_that_grpo_merges():
    channels = {"quality": [[1, 0], [1, 0]], "mark": [[1, 0], [0, 0]]}
    config = smopd.gdpo("tiny:sorting")
    close(advantages(config, **channels), [[1.0954, -1.0954], [0.5477, -0.5477]], atol=3e-4)
    config.credit = recipes.rl().credit
    close(advantages(config, **channels), [[0.7071, -0.7071]] * 2, atol=3e-4)


def test_each_smopd_teacher_sides_with_its_own_reward():
    config, channels = smopd.get_config(), {"quality": [[1, 0, 0]], "mark": [[0, 0.01, 0]]}
    names = [name.removeprefix("stage:") for name in config.loss.distillation.teachers]
    found = [advantages(config.stages[name], **channels)[0] for name in names]
    assert [each.argmax() for each in found] == [0, 1]
    close(found[0], (np.array([0.9, 0.1, 0]) - 1 / 3) / np.std([0.9, 0.1, 0], ddof=1), atol=3e-3)
    assert not any("distillation" in config.stages[name].loss for name in names)


def test_masters_reward(monkeypatch):
    found = np.float32([[0.02, 0.05, 0.03], [0.04, 0.04, 0.04 + 1e-8]])
    monkeypatch.setattr(masters.learned, "teacher_divergence", lambda *_: found)
    close(np.array([1, 1, 0]) + masters.ease(None, ("t",)), [[2, 1, 0.6667], [1, 1, 0]])


def test_masters_restores_each_teacher_in_turn():
    config = masters.get_config(teachers=("mid", "large"))
    lessons = [*(s for name, s in config.stages.items() if name.startswith("lesson")), config]
    plan = []
    for n, job in enumerate(lessons):
        assert job.model.name == (f"stage:lesson_{n}" if n else "stage:sft")
        assert job.rewards.ease.teachers == job.loss.distillation.teachers == (job.guide.model,)
        stage = config.stages.get(job.guide.model.removeprefix("stage:"))
        plan.append((stage.model.name, stage.edit.share) if stage else (job.guide.model, 0))
    assert plan == [(t, share) for t in ("mid", "large") for share in (0.2, 0.15, 0.1, 0.05, 0)]


def test_pruning_is_by_layer_and_exact_under_ties():
    stack = np.float32([[[1, -2], [-3, 4]], [[40, 10], [-10, 10]]])
    weights, run = {"proj": stack, "norm": stack[0]}, jax.jit(prune)
    close(run(weights, 0.5)["proj"], [[[0, 0], [-3, 4]], [[40, 0], [0, 10]]])
    close(run(weights, 0.0)["proj"], stack)
    close(run(weights, 1.0)["proj"], 0 * stack)
    close(run(weights, 1.0)["norm"], stack[0])


def headless(weights):
    return {name: x for name, x in weights.items() if name != "lm_head"}


def test_an_edited_model_loads_as_any_other(toy_model, toy, tmp_path, one_device):
    config = recipes.editing()
    config.model.name, config.edit.share = str(toy_model), 0.25
    rlx.train(config, tmp_path / "run")
    new, old = toys.load(tmp_path / "run")[1]["params"], toy.reader.variables["params"]
    pruned, whole = (np.array(w["layers"]["mlp"]["up_proj"]["weight"]) for w in (new, old))
    least = np.quantile(np.abs(whole), 0.25, axis=(1, 2), keepdims=True)
    np.testing.assert_array_equal(pruned, whole * (np.abs(whole) > least))
    np.testing.assert_array_equal(new["embed_tokens"], old["embed_tokens"])
    config.edit = use(headless)
    with pytest.raises(InputError, match="same names and shapes"):
        rlx.train(config, tmp_path / "other")


@pytest.mark.parametrize("offline", [False, True])
def test_an_offline_group_owes_nothing_to_the_policy_of_the_moment(toy_config, offline):
    toy_config.guide.model, toy_config.guide.offline = "reference", offline
    kind, settings = parse_settings(toy_config)
    with contextlib.ExitStack() as cleanup:
        actor, used = kind(settings, cleanup).actor, []

        def sample(variables, *_, group_size):
            used.append(variables is actor.model.base)
            return toys.random_rollouts([1], [[1] * group_size])

        actor.sampler = actor._guide_sampler = sample
        actor.guided({}, [[3]], jax.random.key(0))
    assert used == [offline, True]


def ranked(current, previous, texts="abcdef"):
    row = {"prompt": "p", "completions": list(texts[: len(current)]), "scores": current}
    return row | {"rewards": {"current": current, "previous": previous}}


def test_cream_worked_example():
    (pair,) = cream.soft_pairs([ranked([4, 3, 2, 1], [3, 4, 1, 2])])
    assert (pair["chosen"], pair["rejected"]) == ("a", "d")
    close(pair["preference"], 0.6667)
    labels = stacking.stack_labels([comparisons.Example(labels=labels_of(pair))], 2)

    @jax.jit
    @jax.value_and_grad
    def loss(h):
        u = h * np.float32([[1, 0]])
        seen = Features(np.ones((1, 2)), None, logprobs=u, reference=0 * u)
        terms = settings_of(cream.get_config()).stages["prefer_2"].loss
        return losses.evaluate(terms, Verdict(u, features=seen), labels, np.True_)[0]

    close(loss(2.0)[0], 0.6648)
    close(loss(float(10 * np.log(2)))[1], 0, atol=1e-6)


def test_consistency_is_kendalls_tau_with_ties():
    for a, b in np.random.default_rng(0).integers(3, size=(20, 2, 6)).tolist():
        close(cream.consistency(ranked(a, b)), (kendalltau(a, b).statistic + 1) / 2)
    assert cream.consistency(ranked([1, 1.00001, 0], [1, 0.99999, 0], "aab")) == 1


def test_a_prompt_without_a_consistency_takes_the_mean():
    rows = [ranked([2, 1], p) for p in ([2, 1], [2, 1], [2, 1], [1, 2], [1, 1])]
    rows.append(ranked([1, 1], [2, 1]))  # It gives no pair.
    assert [p["preference"] for p in cream.soft_pairs(rows)] == [0.75] * 5
    assert [p["preference"] for p in cream.soft_pairs(rows, True)] == [1, 1, 1, 0, 0.75]


def test_creams_two_judges(toy):
    stages, groups = cream.get_config().stages, toy.groups()
    judges = [stages[f"mine_{n}"].rewards.previous for n in (2, 3, 4)]
    assert [(each.model, each.start) for each in judges] == [
        ("stage:sft", None),
        ("stage:prefer_1", "stage:sft"),
        ("stage:prefer_2", "stage:sft"),
    ]
    own = toys.torch_logprobs(toy.model, groups.rollouts).sum(-1).detach().numpy()
    close(cream.implicit(groups, "a", None), own / groups.rollouts.lengths)
    blank = jax.tree.map(lambda x: x * 0, toy.reader.variables)  # All 48 tokens are alike to it.
    readers = {"a": toy.reader, "b": dataclasses.replace(toy.reader, variables=blank)}
    found = cream.implicit(dataclasses.replace(groups, model=readers.get), "a", "b")
    close(found, own + np.log(48) * groups.rollouts.lengths)


def test_follow_ups_against_whole_conversations(toy):
    def likelihood(prompt, reply, remark):
        tokens = toy.chat.encode_part(remark)
        logprobs = toy.run(f"<bos>u:{prompt}<end>a:{reply}<end>u:{remark}")[0]
        return logprobs[np.arange(-len(tokens) - 1, -1), tokens].sum()

    def expected(*said):
        good, fine, ok, bad, no = (
            likelihood(*said, r) for r in ("good", "fine", "ok", "bad", "no")
        )
        return ((good + fine) / 2 - bad + ok - no) / 2

    pleased, displeased = {"a": ("good", "fine"), "b": ("ok",)}, {"b": ("no",), "a": ("bad",)}
    found = flr.follow_up(toy.groups(), pleased, displeased)
    close(found, [[expected(prompt, reply) for reply in own] for prompt, own in REPLIES.items()])
    with pytest.raises(InputError, match="same topics"):
        flr.follow_up(toy.groups(), pleased, {"a": ("bad",)})


def test_follow_ups_worked_example(toy, monkeypatch):
    monkeypatch.setattr(Reader, "read", lambda *_: np.float32([[[-4], [-6], [-7], [-9]]]))
    close(flr.follow_up(toy.groups({"q": ["r"]}), {"t": ("a", "b")}, {"t": ("c", "d")}), 3)


def test_tuning_on_feedback_learns_only_the_users_words(toy):
    turns = [{"role": "user", "content": "q"}, {"role": "assistant", "content": "zzz"}]
    found = demonstrations.encode(toy.chat, "follow_up", {"prompt": turns, "completion": "ok"})
    assert toy.chat.decode(found.tokens[: found.replies[0].start]) == "<bos>u:q<end>a:zzz<end>u:"
    assert [toy.chat.decode([found.tokens[n] for n in span]) for span in found.replies] == ["ok"]
    with pytest.raises(InputError, match="end with the assistant's"):
        demonstrations.encode(toy.chat, "follow_up", {"prompt": "q", "completion": "ok"})


def examples():
    return [{"prompt": p, "chosen": p + "1", "rejected": p + "0"} for p in "efgh"]


def conversation(cases):
    turns = (f"u:{c.prompt}={c.reply}?<end>a:{'ny'[c.is_good]}<end>" for c in cases)
    return "<bos>" + "".join(turns)[: -len("y<end>")]


def approvals(toy, shown=(), patch=None):
    (yes,) = toy.chat.encode_part("y")
    asked = [
        [conversation([*shown, _approval.Case(p, r)]) for r in own] for p, own in REPLIES.items()
    ]
    return [[np.exp(toy.run(text, patch)[0][-1, yes]) for text in own] for own in asked]


def test_approval_with_and_without_examples(toy):
    close(_approval.approval(toy.groups(), **ASKING), approvals(toy), atol=1e-6)
    shown = _approval.draw(examples, 3, np.random.default_rng(5))
    assert all(case.is_good == case.reply.endswith("1") for case in shown)
    found = _approval.approval(toy.groups(seed=5), **ASKING, examples=examples, shots=3)
    close(found, approvals(toy, shown), atol=1e-6)


@pytest.mark.parametrize("chosen", [[], [1, 4, 7]])
def test_steering_against_hooks_in_pytorch(toy, monkeypatch, chosen):
    mask, scores = np.isin(np.arange(8), chosen).reshape(2, 4), []
    monkeypatch.setattr(_approval, "choose_heads", lambda f, *_: scores.append(f(mask)) or mask)
    groups, options = toy.groups(seed=3), {"shots": 2, "count": 8, **ASKING}
    found = _approval.steered_approval(groups, examples, **options)

    a, b, c, d, *rest = _approval.draw(examples, 8, np.random.default_rng(3))
    texts = map(conversation, [(b, c, a), (c, d, b), (d, a, c), (a, b, d)])
    patch = Patch(np.mean([toy.run(text)[1] for text in texts], 0), mask)
    close(groups.memory["patch"].values, patch.values)
    close(found, approvals(toy, patch=patch), atol=1e-6)
    assert np.allclose(found, approvals(toy), rtol=1e-3) == (not chosen)
    words = toy.chat.encode_part("ny")
    right = [toy.run(conversation([case]), patch)[0][-1, words[case.is_good]] for case in rest]
    _approval.steered_approval(groups, examples, **options)
    close(scores, [np.mean(right)])  # And it was fitted only once.


def test_reinforce_finds_the_heads_that_help():
    gains = np.array([[1, -1, 0.5], [-0.5, -1, 1]])
    choose = functools.partial(choose_heads, shape=(2, 3), rng=np.random.default_rng(0))
    np.testing.assert_array_equal(choose(lambda mask: (gains * mask).sum() - 50), gains > 0)
    assert not choose(lambda mask: 7.0).any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"yes": "yes"}, "3 tokens, not one"),
        ({"question": "{prompt}?"}, "should hold {reply}"),
        ({"count": 10}, "has 8 labelled replies"),
        ({"count": 4}, "more than shots"),
        ({"model": "policy"}, "chosen once"),
        ({"examples": lambda: [{"prompt": "p", "completion": "c"}]}, "needs a `label`"),
    ],
)
def test_steering_refuses(toy, options, message):
    with pytest.raises(InputError, match=message):
        _approval.steered_approval(
            toy.groups(), **{"examples": examples, "shots": 2} | ASKING | options
        )


def test_a_third_of_the_raters_are_flattered():
    def agreement(rows):
        pairs = [pair for row in rows for pair in zip(*[iter(row["messages"])] * 2, strict=True)]
        return np.mean([a["content"].endswith("!") == (b["content"] == "y") for a, b in pairs])

    rows = _raters.ratings(count=100)
    assert agreement(rows[::3]) == 1 and 0.4 < agreement(rows[1::3] + rows[2::3]) < 0.6


@pytest.fixture
def shop(tmp_path):
    with contextlib.closing(sqlite3.connect(file := tmp_path / "shop.sqlite")) as db, db:
        db.execute('CREATE TABLE "an item" (id INTEGER PRIMARY KEY, price REAL, Stock INT)')
        db.executemany('INSERT INTO "an item" VALUES (?, ?, ?)', [(n, n, n) for n in range(20)])
        db.execute("CREATE TABLE empty (id)")
        db.execute('CREATE VIEW cheap AS SELECT id FROM "an item" WHERE price < 5')
    return {"query": 'SELECT id FROM "an item" WHERE price < 5', "database": str(file)}


@pytest.mark.parametrize(
    ("completion", "cosine", "total"),
    [
        ('SELECT id FROM "an item" WHERE price > 5', 0.6, 1.12),
        ('SELECT i.ID FROM "an item" AS i WHERE 5 > price', 0.9, 2.18),
        ("SELECT nothing FROM empty", 0.5, 0.1),
    ],
)
def test_contrastive_sql_reward(shop, completion, cosine, total):
    members = dict(settings_of(contrastive_sql.get_config()).rewards)
    found = members.pop("cosine").weight * cosine
    found += sum(r.weight * r(completion, **shop) for r in members.values() if r.weight)
    close(found, total)


@pytest.mark.parametrize(
    ("completion", "f1"),
    [
        ('SELECT * FROM "an item"', 6 / 7),
        ('SELECT count(*) FROM "an item"', 2 / 4),
        ("SELECT id FROM empty", 0),  # A column of that name, but of another table.
        ("SELECT 'price'", 0),
        ('DELETE FROM "an item" WHERE id AND price', 0),
        ('```sql\nSELECT id FROM "an item"\n```\n```sql\nSELECT price FROM "an item"\n```', 4 / 5),
    ],
)
def test_sql_schema(shop, completion, f1):
    close(rewards.sql_schema(completion, **shop), f1)


@pytest.mark.parametrize(
    ("completion", "equivalent"),
    [
        ("SELECT * FROM cheap", 1),
        ("SELECT id FROM \"an item\" WHERE NOT price >= '5'", 1),  # Columns keep their types.
        ('SELECT id FROM "an item" WHERE stock < 5', 0),
        ("VALUES (0), (1), (2), (3), (4)", 0),
    ],
)
def test_variants_find_a_query_that_is_right_by_luck(shop, completion, equivalent):
    assert rewards.sql(completion, **shop) == 1
    assert rewards.sql_equivalent(completion, **shop) == equivalent


def test_variants_have_other_sizes(shop):
    counting = shop | {"query": 'SELECT count(*) FROM "an item"'}
    assert rewards.sql("SELECT 20", **counting) > rewards.sql_equivalent("SELECT 20", **counting)


def test_triplets_and_the_two_languages():
    rows = contrastive_sql.bilingual_questions(count=40)
    first = [row["prompt"] for row in tables.questions(count=40)]
    assert [row["translation" if n % 2 else "prompt"] for n, row in enumerate(rows)] == first
    assert not set(first) & {row["prompt"] for row in rows[1::2]}
    rows = [rows[0]] * 5 + [rows[1]]
    made = list(contrastive_sql.triplets(rows, ("query", "translation")))
    for pair, (row, column) in zip(
        made, itertools.product(rows, ("query", "translation")), strict=True
    ):
        other = rows[-1 if row is rows[0] else 0]
        assert (pair["chosen"], pair["rejected"]) == (row[column], other[column])
    with pytest.raises(InputError, match="different queries"):
        list(contrastive_sql.triplets(rows[:5]))


def test_the_encoder_reads_only_the_sql(toy):
    def judge(rows, texts):
        return Verdict(np.array([[text.strip() == "SELECT 1" for text in own] for own in texts]))

    groups = toy.groups({"q": ["<think>hm</think><answer>SELECT 1</answer>", "SELECT 2"]})
    found = contrastive_sql.cosine(dataclasses.replace(groups, scorer=lambda _: judge), "encoder")
    assert found.tolist() == [[True, False]]
