"""What must hold for every credit transform, the papers' own too, on seeded random batches."""

import inspect

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from rlx.experiments.advantages import asrr, deepcompress, hybrid_reward, lens, trust_grpo
from rlx.experiments.reward_models import uncertainty_rlhf
from rlx.experiments.verifiers import armed

from rlx import credit
from rlx.config import Component
from rlx.types import Channel, Rollouts
from tests.credit import cases

B, G, T, S = 8, 6, 10, 4
SEEDS = range(5)


def case(fn, level="sample", **options):
    name = "-".join([fn.__name__, level, *map(str, options.values())])
    return pytest.param(Component(fn, options), level, id=name)


CASES = [
    case(credit.combine),
    case(credit.combine, "token", missing="zero"),
    case(credit.multiply, "token", by="b"),
    case(credit.gate, channels=("a",)),
    case(credit.gate, "item", channels=("a",), by="b", at_least=0.0),
    case(credit.drop_truncated),
    case(credit.unweighted),
    case(credit.center, among="wrong"),
    case(credit.center, "token"),
    case(credit.standardize),
    case(credit.standardize, "item", among="correct"),
    case(credit.standardize, "token", pool="sample_means"),
    case(credit.leave_one_out),
    case(credit.standardize_batch),
    case(credit.whiten, "token"),
    case(credit.ranks),
    case(credit.from_comparisons, "item", channels=("a",)),
    case(armed.adaptive_contrast, channel="a", start=0.2, floor=0.0),
    case(credit.overlong_penalty, share=0.5),
    case(credit.relative_brevity),
    case(asrr.excess_length_penalty, threshold=0.3, window=4.0),
    case(hybrid_reward.shortfall_penalty),
    case(hybrid_reward.shortfall_penalty, by=("a", "b"), at_least=0.5),
    case(trust_grpo.trust_weighted, channels=("a",)),
    case(credit.anneal, "token", channels=("a",), steps=3.0),
    case(uncertainty_rlhf.over_batch_mean, channels=("a",)),
    case(credit.adaptive_length_penalty, accuracy=0.3),
    case(deepcompress.length_by_difficulty),
    case(credit.wrong_penalty),
    case(lens.confidence_penalty),
    case(credit.rank_penalty),
    case(credit.difficulty_weighted, "token"),
    case(credit.rarity_weighted, "item", channels=("a",)),
    *(case(credit.reduce, "item", how=how) for how in ("mean", "last", "lowest_tenth")),
    case(credit.reduce, "token"),
    *(case(credit.by_step, "token", how=how, channels=("a",)) for how in ("mean", "min", "last")),
    *(case(credit.on_steps, "item", tokens=where) for where in ("all", "last")),
    case(credit.on_last_token),
    case(credit.kl_penalty, "token"),
    case(credit.kl_penalty, scaled_by="b", floor=0.1),
    case(credit.return_to_go, "token", discount=0.9),
    case(credit.gae),
    case(credit.reduce, "item", how="product"),
    case(credit.standardize, "item", pool="steps"),
    case(credit.leave_one_out, "token", pool="sample_means"),
    case(credit.return_to_go, "item", discount=0.9),
    case(credit.clip_steps, "item"),
    case(credit.step_delta, "item"),
    case(credit.potential_differences, "item", start=0.5),
    case(credit.combine_steps, "item"),
    case(credit.combine_steps, "token", on="every"),
    case(credit.step_gae, "item", values="a"),
    case(credit.critic_step_gae, "item"),
    case(credit.among_turns, "item"),
    case(credit.among_turns, "item", by="role", scale=False),
    case(credit.state_gae, "item"),
    case(credit.share_by_ranking, "item", local="a", team="b"),
]
ON_TREES = {credit.node_values, credit.against_siblings}  # Their leaves' order matters.
each_case = pytest.mark.parametrize(("member", "level"), CASES)


def draw(seed, level, size=G):
    """Two channels with ties, of which `a` is at `level`. Padding holds numbers too."""
    rng, each = np.random.default_rng(seed), (B, size)
    lengths = rng.integers(1, T + 1, each, np.int32)
    logprobs, old, reference, values = -rng.random((4, *each, T), np.float32)
    rollouts = Rollouts(
        *(np.zeros((B, 1), np.int32), np.ones(B, np.int32), np.zeros((*each, T), np.int32)),
        *(lengths, np.arange(T) < lengths[..., None], logprobs, -logprobs, np.int32(lengths < T)),
        *(old, reference, values, np.cumsum(rng.random((*each, T)) < 0.4, -1, np.int32)),
        marks=np.float32(rng.random(each) < rng.random((B, 1))),
    )
    rollouts = rollouts.replace(steps=rollouts.steps - rollouts.steps[..., :1])
    rollouts = rollouts.replace(
        roles=rollouts.steps % 2, states=(rollouts.steps + lengths[..., None]) % 3
    )
    shape = {"sample": each, "item": (*each, S), "token": (*each, T)}[level]
    listed = np.arange(S) < rng.integers(0, S + 1, (*each, 1)) if level == "item" else None
    a, b = (np.float32(rng.integers(-2, 4, s) / 2) for s in (shape, each))
    valid = np.ones(each, bool)
    return {"a": Channel(a, valid, 1.0, listed=listed), "b": Channel(b, valid, 0.5)}, rollouts


def apply(member, scores, rollouts):
    """Each channel's values that count, NaN for the others, and then the state."""
    after, state = cases.run([member], scores, rollouts)
    usable = np.all([c.valid for c in (*scores.values(), *after.values())], axis=0)
    found = {}
    for name, channel in after.items():
        counted = np.asarray(channel.replace(valid=usable).counted(rollouts))
        assert np.isfinite(channel.values[counted]).all() and np.isfinite(channel.filled()).all()
        found[name] = np.where(counted, channel.values, np.nan)
    return found, jax.tree.leaves(state)


def assert_close(a, b):
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, rtol=1e-4, atol=1e-5), a, b)


def on_samples(change, tree):
    return jax.tree.map(lambda x: change(x) if np.shape(x)[:2] == (B, G) else x, tree)


def test_every_transform_has_a_case():
    public = (getattr(credit, name) for name in credit.__all__)
    signatures = {fn: inspect.signature(fn) for fn in public if inspect.isfunction(fn)}
    transforms = {
        fn
        for fn, signature in signatures.items()
        if [*signature.parameters][:2] == ["scores", "rollouts"]
    }
    covered = {c.values[0].fn for c in CASES} | ON_TREES
    of_library = {fn for fn in covered if fn.__module__.startswith("rlx.credit")}
    assert transforms - {credit.pass_rate, credit.subset} == of_library


@pytest.mark.slow
@each_case
def test_permuting_a_group_permutes_the_result(member, level):
    for seed in SEEDS:
        batch, rng = draw(seed, level), np.random.default_rng(seed)
        order = np.arange(B)[:, None], rng.permuted(np.tile(np.arange(G), (B, 1)), axis=1)
        expected = on_samples(lambda x, order=order: x[order], apply(member, *batch))
        assert_close(apply(member, *on_samples(lambda x, order=order: x[order], batch)), expected)


@pytest.mark.slow
@each_case
def test_padding_and_unscored_samples_change_nothing_else(member, level):
    for seed in SEEDS:
        scores, rollouts = batch = draw(seed, level)
        # Two more samples a group, which have no score, and nonsense in all the padding.
        more, wider = on_samples(lambda x: np.concatenate([x, x[:, :2]], 1), batch)
        valid = np.broadcast_to(np.arange(G + 2) < G, (B, G + 2))
        for name, channel in more.items():
            channel = channel.replace(valid=valid)
            nonsense = np.float32(np.where(channel.counted(wider), channel.values, 77))
            more[name] = channel.replace(values=nonsense)
        floats = ("logprobs", "old_logprobs", "reference_logprobs", "values")
        wider = wider.replace(**{f: np.where(wider.mask, getattr(wider, f), -9) for f in floats})
        wider = wider.replace(steps=np.where(wider.mask, wider.steps, 0))
        if seed % 2:  # Otherwise they have their marks, and lack only the other rewards.
            wider = wider.replace(marks=np.where(valid, wider.marks, np.nan))
        found, state = apply(member, more, wider)
        assert not any(c.valid[:, G:].any() for c in cases.run([member], more, wider)[0].values())
        assert_close(
            ({n: x[:, :G] for n, x in found.items()}, state), apply(member, scores, rollouts)
        )


@each_case
@pytest.mark.parametrize("kind", ["equal", "single", "huge", "missing"])
def test_results_are_finite(member, level, kind):
    for seed in SEEDS:
        scores, rollouts = draw(seed, level)
        a = scores["a"]
        if kind == "huge" and member.options.get("how") == "product":
            continue  # The true result is beyond float32.
        if kind == "equal":
            scores = {n: c.replace(values=np.full_like(c.values, 0.9)) for n, c in scores.items()}
            rollouts = rollouts.replace(marks=np.full_like(rollouts.marks, seed % 2))
        elif kind == "huge":
            scores["a"] = a.replace(values=a.values * np.float32(1e30))
            rollouts = rollouts.replace(logprobs=rollouts.logprobs * 500)
        else:
            left = np.arange(G) < (1 if kind == "single" else np.arange(B)[:, None] * (seed % 2))
            valid = np.broadcast_to(left, (B, G))
            values = np.where(valid.reshape(B, G, *[1] * (a.values.ndim - 2)), a.values, np.nan)
            scores["a"] = a.replace(values=values, valid=valid)
            rollouts = rollouts.replace(marks=np.where(valid, rollouts.marks, np.nan))
        _, state = apply(member, scores, rollouts)  # It asserts that every value is finite.
        assert all(np.isfinite(x).all() for x in state if not np.ndim(x))


@pytest.mark.slow
@each_case
def test_sharded_equals_unsharded(member, level):
    mesh = Mesh(np.reshape(jax.devices(), (4, 2)), ("prompts", "samples"))
    batch, chain = draw(0, level), (member,)
    sharding = NamedSharding(mesh, PartitionSpec("prompts", "samples"))
    spread = on_samples(lambda x: jax.device_put(x, sharding), batch)
    assert_close(*(jax.tree.leaves(cases.run(chain, *each)) for each in (spread, batch)))


@pytest.mark.parametrize("seed", SEEDS)
def test_ranks_ignore_any_increasing_map_and_sum_to_zero(seed):
    scores, rollouts = draw(seed, "sample")
    bent = {name: c.replace(values=np.exp(9 * c.values) - 5) for name, c in scores.items()}
    ranks, same = (apply(Component(credit.ranks), each, rollouts)[0] for each in (scores, bent))
    jax.tree.map(np.testing.assert_array_equal, ranks, same)
    np.testing.assert_allclose(ranks["a"].sum(1), 0, atol=1e-6)


@pytest.mark.parametrize("seed", SEEDS)
def test_standardising_first_ignores_each_channels_scale(seed):
    scores, rollouts = draw(seed, "sample")
    moved = scores | {"a": scores["a"].replace(values=100 * scores["a"].values + 7)}
    chain = cases.chain_of("mo_grpo", standardize={"eps": 0.0})
    assert_close(*(cases.run(chain, each, rollouts)[0]["total"].values for each in (scores, moved)))


def test_standardising_cancels_any_price_where_all_are_equally_correct():
    rollouts, scores = cases.group([1, 1, 1], [2, 3, 9]), {"correct": cases.channel([[1, 1, 1]])}
    chains = (
        cases.chain_of("adaptive_length", price={"start": start}, standardize={"eps": 0.0})
        for start in (0.01, 3.0)
    )
    assert_close(*(cases.total(chain, scores, rollouts) for chain in chains))


def test_huge_rewards_are_standardised_like_small_ones():
    scores = {"r": cases.channel([[1e30, 0, 0, 0]])}
    found = cases.total([credit.combine, credit.standardize], scores, cases.group([1, 0, 0, 0]))
    assert_close(found, np.array([1.5, -0.5, -0.5, -0.5]))
