"""The papers on reward heads: worked examples and independent calculations, through their parts."""

import collections
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from rlx.experiments.reward_models import (
    _users,
    bnrm,
    ebrm,
    gpm,
    hidden_state_rm,
    meta_rm,
    oprm,
    pal,
    sarm,
)
from rlx.experiments.reward_models._users import SHOTS
from scipy import integrate, special, stats

from rlx import InputError, heads, losses, optimizers, recipes
from rlx.config import Component
from rlx.data.comparisons import Example
from rlx.data.labels import Labelled, Pair, labels_of
from rlx.data.stacking import stack_labels
from rlx.evals import scorers
from rlx.jobs.base import parse_settings
from rlx.types import Channel, Rollouts
from rlx.verdicts import Features, Verdict, demands

KEY = jax.random.key(0)
apply = jax.jit(heads.apply)


def close(found, expected, tolerance=1e-4):
    np.testing.assert_allclose(found, expected, atol=tolerance)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("f4")


def seen(hidden, **fields):
    hidden = np.float32(hidden)
    return Features(np.ones(hidden.shape[:2], "i4"), hidden, **fields)


def pairs(count=1, step=0, empty=0):
    """The first of two is the better."""
    example = Example(labels=Labelled((Pair(0, 1),), classes=(True, False)))
    return stack_labels([example] * count + [Example()] * empty, 2, step)


def settings_of(name):
    return parse_settings(recipes.load(name))[1]


@jax.jit
def loss_of(terms, verdict, labels):
    return losses.evaluate(terms, verdict, labels, jnp.ones((1, 1, 1), bool))[0]


def bt(d):
    return np.logaddexp(0, -d)


def mlp(weights, name, x):
    inner = np.maximum(x @ weights[f"{name}_in.kernel"] + weights[f"{name}_in.bias"], 0)
    return inner @ weights[f"{name}_out.kernel"] + weights[f"{name}_out.bias"]


def drawn(head, features, spread=0.5):
    """Weights for the head, without compiling its initialisers."""
    shapes, rng = jax.eval_shape(heads.initialize, head, features, KEY), np.random.default_rng(0)
    return {name: np.float32(spread * rng.normal(size=x.shape)) for name, x in shapes.items()}


def moved_by(optimizer, weights):
    """The names of the head's weights that a step changes."""

    @jax.jit
    def step(params):
        return optimizer().update(
            jax.tree.map(jnp.ones_like, params), optimizer().init(params), params
        )

    return {name for name, x in step({"head": weights})[0]["head"].items() if np.any(x)}


def test_the_text_loss_reads_the_chosen_replys_summed_log_probability():
    features = Features(np.array([[5, 3]]), normal(1, 2, 1), logprobs=np.float32([[-20, -7]]))
    verdict = Verdict(np.float32([[1.5, 0.5]]), features=features)
    close(loss_of(settings_of("hidden_state_rm").loss, verdict, pairs()), 0.3314)
    close(loss_of({"gap": Component(hidden_state_rm.summed_gap)}, verdict, pairs()), bt(-1.3))
    close(scorers.perplexity(scorers.Judged(verdict, pairs(), [{}]))["perplexity"], np.exp(4), 1e-3)
    assert np.isnan(
        scorers.perplexity(scorers.Judged(verdict, pairs(0, empty=1), []))["perplexity"]
    )


def test_baserewards_head():
    weights = {"mlp_in.kernel": np.eye(2), "mlp_in.bias": np.zeros(2)}
    weights |= {"mlp_out.kernel": np.ones((2, 1)), "mlp_out.bias": np.zeros(1)}
    close(heads.apply(settings_of("basereward").head, weights, seen([[[1, -1]]])).rewards, 0.4621)


def test_the_other_domain_has_only_longer_lists():
    own = settings_of("hidden_state_rm")
    assert {row["difficulty"] for row in own.data()} == {2, 3}
    assert {row["difficulty"] for row in own.evaluation.data()} == {4}


def rated(chances, grades):
    columns = {"grades": np.float32(grades)}
    features = seen(np.zeros((len(grades), 2, 1)), logits=np.log(chances), columns=columns)
    return apply(Component(heads.ordinal), {}, features)


def test_oprm_without_grades():
    verdict = rated([[[0.1, 0.3, 0.6], [0.5, 0.3, 0.2]]], [[np.nan, np.nan]])
    close(verdict.rewards, [[2.5, 1.7]])
    close(verdict.variance, [[0.45, 0.61]])
    close(loss_of(settings_of("oprm").loss, verdict, pairs()), 0.4620)


@pytest.mark.parametrize(
    ("grades", "low", "high"),
    [
        *([(2, 2), 7, 9], [(1, 0), 1, 6], [(2, 1), 4, 9], [(0, 0), 1, 3]),
        *([(1, np.nan), 1, 6], [(np.nan, 2), 7, 9], [(0, 2), 1, 9]),
    ],
)
def test_grades_narrow_the_triangle(grades, low, high):
    p = special.softmax(normal(2, 9), -1)
    chance = sum(p[0, s] * p[1, t] for t, s in itertools.combinations(range(low - 1, high), 2))
    close(loss_of({"x": Component(oprm.flooded)}, rated([p], [grades]), pairs()), -np.log(chance))


def test_grade_accuracy_gives_each_grade_one_share():
    verdict = rated(np.ones((3, 2, 9)), [[2, 0], [2, 2], [np.nan, 2]])
    verdict = verdict.replace(rewards=np.array([[6.6, 3.4], [6.4, 9], [1, 7]]))
    close(oprm.grade_accuracy(scorers.Judged(verdict, pairs(3), []))["grade_accuracy"], 7 / 8)


@pytest.mark.parametrize("grades", [[3.0, 0.0], [0.5, 0.0], 1.0])
def test_other_grades_are_refused(grades):
    with pytest.raises(InputError, match="0, 1, 2 or null"):
        demands(Component(oprm.flooded)).check({"grades": grades}, column="grades")


def test_a_fifth_of_the_training_pairs_has_grades():
    own = settings_of("oprm")
    close(np.mean([None not in row["grades"] for row in own.data()]), 0.2, 0.03)
    assert {grade for row in own.evaluation.data() for grade in row["grades"]} == {0, 1, 2}
    assert oprm.given_grades({"chosen": "a", "rejected": "b"}) == {"grades": [None, None]}


def test_gpm_holds_a_cycle():
    angles = np.radians([0, 120, 240])
    features = seen([np.stack([np.cos(angles), np.sin(angles)], -1) * 3], prompt=normal(1, 2))
    head = Component(heads.preference_embedding, {"planes": 1})
    verdict = apply(head, {"points.kernel": np.eye(2)}, features)
    close(verdict.gaps[0, [0, 1, 2], [1, 2, 0]], 0.8660)
    close(verdict.rewards, 0)
    labels = stack_labels([Example(labels=labels_of(gpm.cycles(count=1)[0]))], 3)
    close(np.exp(-loss_of(settings_of("gpm").loss, verdict, labels)), 0.9998)
    for rewards in itertools.permutations([0.0, 1.0, 2.0]):
        won, possible = scorers.Judged(Verdict(np.array([rewards])), labels, []).agreement
        assert won in (1, 2) and possible == 3


def test_gpm_gates_its_planes_and_ignores_absent_rivals():
    features = seen(normal(1, 3, 4), prompt=normal(1, 4)).replace(lengths=np.array([[1, 1, 0]]))
    weights = {"points.kernel": normal(4, 8, seed=1), "gates.kernel": normal(4, 4, seed=2)}
    v = features.hidden[0] @ weights["points.kernel"]
    v = (v / np.linalg.norm(v, axis=1, keepdims=True)).reshape(3, 4, 2)
    gates = 4 * special.softmax(features.prompt[0] @ weights["gates.kernel"] / 2)
    gap = gates @ np.linalg.det(np.stack([v[0], v[1]], 1))
    close(apply(settings_of("gpm").head, weights, features).rewards[0, :2], [gap / 2, -gap / 2])


def test_gpo_regresses_a_whole_samples_log_ratio():
    mask = np.array([[[1, 1, 0], [1, 0, 0], [1, 1, 1]]], bool)
    blank = Rollouts(*[None] * 8)
    rollouts = blank.replace(mask=mask, old_logprobs=np.full(mask.shape, -1.0))
    reward = Channel(np.float32([[0.2, -0.2, np.nan]]), np.array([[True, True, False]]))
    tokens = losses.Tokens(np.float32([[[-0.5, -0.75, -9], [-2, -9, -9], [0, 0, 0]]]), None)
    found = loss_of(settings_of("gpm:rlhf").loss, tokens, losses.Batch(rollouts, {"total": reward}))
    close(found, ((0.75 - 2) ** 2 + (-1 + 2) ** 2) / 2)
    assert gpm.get_config("rlhf").stages.rm.head.gated


def test_a_weibull_factor():
    mean, shape = np.float32([1, 1, 0.3, 0]), np.float32([2, 1, 4.5, 1.5])
    _, square, kl = jax.jit(bnrm.weibull)(mean, shape, None)
    close(kl[:2], [0.2838, 0])
    law = stats.weibull_min(4.5, scale=0.3 / special.gamma(1 + 1 / 4.5))
    close(kl[2], integrate.quad(lambda x: law.pdf(x) * (law.logpdf(x) + x), 0, 2)[0])
    close(square[2], law.moment(2))
    assert np.isfinite(kl[3])
    draws = jax.jit(bnrm.weibull)(np.full(4000, 0.3), 4.5, KEY)[0]
    assert stats.kstest(draws, law.cdf).statistic < 0.03


def test_bnrm_states_the_mean_and_variance_of_its_draws():
    head, features = Component(bnrm.factorized, {"factors": 3}), seen(normal(1, 1, 4))
    weights = drawn(head, features, spread=0)
    weights |= {"mean_out.bias": np.float32([1, 2, -1]), "loadings": np.float32([0.5, -1, 3])}
    weights |= {"bias": np.float32(0.25)}
    used = apply(head, weights, features)
    close(used.rewards, 0.75)  # Only the first factor is alive on both sides.
    kl = bnrm.weibull(np.float32([1, 2, 0, 0.5, 0, 3]), 1 + np.log(2), None)[2]
    close(used.penalty, kl.sum() / 3)
    draw = jax.vmap(lambda key: heads.apply(head, weights, features, key).rewards)
    draws = np.asarray(jax.jit(draw)(jax.random.split(KEY, 8000)))
    close([draws.mean(), draws.var()], [0.75, used.variance[0, 0]], 0.02)


def test_the_contrastive_loss():
    f, sigmas = np.float32([1, 0, -1]), np.float32([0, 1, -1])
    close([ebrm.contrast(f, sigmas, 0.0), ebrm.contrast(f, sigmas, 0.05)], [0.6041, 0.6375])


def test_climbing_finds_the_nearest_peak_and_never_descends():
    peaks = np.float32([-1, 0.5])
    close(ebrm.climb(lambda y: -30 * (y - peaks) ** 2, jnp.array([2.0, 0.5])), peaks)
    # The first step, of 0.5 x -120, overshoots.
    close(ebrm.climb(lambda y: -30 * y**2, jnp.array([2.0]), steps=1), 2)


def test_ebrm_trains_only_on_pairs_that_the_base_gets_right():
    extras = {
        "raw": np.float32([[1, 0], [0, 1], [1, 1]]),
        "contrast": np.float32([[1, 2], [9, 9], [9, 9]]),
    }
    terms, verdict = {"x": Component(ebrm.without_conflicts)}, Verdict(extras["raw"], extras=extras)
    close(loss_of(terms, verdict, pairs(3)), 1.5)
    close(loss_of(terms, verdict.replace(extras=extras | {"raw": np.zeros((3, 2))}), pairs(3)), 0)


@pytest.mark.slow
def test_ebrm_starts_from_the_standardised_score_and_leaves_the_base_alone():
    head = Component(ebrm.refined, {"width": 4, "negatives": 3})
    features = seen([[[5.0], [3.0]], [[4.0], [40.0]]])
    weights = drawn(head, features) | {"score.kernel": np.float32([[1]])}
    weights["standard"] = np.float32([2, np.log(2)])
    flat = weights | {"energy.out.kernel": np.zeros((2, 1), "f4")}
    found = np.ravel(apply(head, flat, features).rewards)
    close(found[:3], [0.5, -0.5, 0])
    assert abs(found[3]) <= 2
    assert abs(np.ravel(apply(head, weights, features).rewards) - found)[:3].min() > 1e-3

    def loss(weights):
        verdict = heads.apply(head, weights, features, KEY)
        return loss_of(settings_of("ebrm").loss, verdict, pairs(2))

    raw = features.hidden
    weights["standard"] = np.float32([raw.mean() / raw.std(), np.log(raw.std())])
    grads = jax.jit(jax.grad(loss))(weights)
    close(grads["standard"], 0)
    assert not grads["score.kernel"].any() and grads["energy.Dense_0.kernel"].any()


def test_sarm_adds_up_its_features_and_can_be_steered():
    options, features = {"expansion": 2, "active": 2}, seen([[[7, 3], [3, 7]]])
    weights = {
        "centre": np.float32([0, -1]),  # The standardised states are (1, -1) and (-1, 1).
        "encoder.kernel": np.float32([[3, 1, 1, -1], [0, 2, -1, 1]]),
        "encoder.bias": np.float32([0, 0, 1, 0]),
        "decoder.kernel": np.float32([[1, 0], [0, 0], [0, 1], [0, 0]]),
        "worth": np.float32([0.5, 1, -1, 2]),
    }

    def verdict(**more):
        return apply(Component(sarm.sparse, options | more), weights, features)

    plain = verdict()
    close(plain.extras["parts"], [[[1.5, 0, -2, 0], [0, 3, 0, 6]]])
    close(plain.rewards, [[-0.5, 9]])
    close(plain.penalty, [[4, 2.5]])
    close(verdict(steer={"2": 0.0}).rewards, [[1.5, 9]])
    named = sarm.deciding_features(scorers.Judged(plain, pairs(), []), count=2)
    assert named == pytest.approx({"feature/3": -6, "feature/1": -3}, abs=1e-4)
    with pytest.raises(InputError, match="features 0 to 3, not '4'"):
        verdict(steer={"4": 0.0})
    assert moved_by(settings_of("sarm").optimizer, weights) == {"worth"}


def test_pal_b():
    rewards = heads.mixed_cosine(np.eye(2)[None], np.eye(2)[None], np.array([[0.75, 0.25]]))
    close(rewards, [[0.9487, 0.3162]])
    close(loss_of(settings_of("pal").loss, Verdict(rewards), pairs()), 0.4261)


def test_both_pal_heads_mix_by_the_rows_user():
    features = seen(normal(2, 2, 3), prompt=normal(2, 3), columns={"user": np.float32([2, 0])})
    a, b = (Component(fn, {"users": 3, "width": 4}) for fn in (pal.ideal_point, heads.user_mixture))
    w = drawn(a, features)
    ideal = mlp(w, "map", special.softmax(w["users"][[2, 0]], -1) @ w["points"])
    distances = np.linalg.norm(mlp(w, "map", features.hidden) - ideal[:, None], axis=-1)
    close(apply(a, w, features).rewards, -distances)

    w = drawn(b, features) | {"log_scale": np.float32(9)}  # Past the cap of 100.
    shares, replies = special.softmax(w["users"][[2, 0]], -1), mlp(w, "reply", features.hidden)
    wish = sum(shares[:, [k]] * mlp(w, f"wish_{k}", features.prompt) for k in range(2))[:, None]
    cosines = (
        (replies * wish).sum(-1) / np.linalg.norm(replies, axis=-1) / np.linalg.norm(wish, axis=-1)
    )
    close(apply(b, w, features).rewards, 100 * cosines, 1e-3)
    assert moved_by(settings_of("pal").optimizer, w) == {"users"}


@pytest.mark.parametrize("user", [3.0, -1.0, 0.5, [0.0, 1.0]])
def test_a_user_outside_the_table_is_refused(user):
    with pytest.raises(InputError, match="from 0 to 2"):
        heads.check_user({"user": user}, users=3, column="user")


@pytest.mark.parametrize("name", ["pal", "meta_rm"])
def test_new_users_are_met_in_ten_pairs_only(name):
    own = settings_of(name)
    known, new, judged = (
        collections.Counter(row["user"] for row in source())
        for source in (own.stages["known"].data, own.data, own.evaluation.data)
    )
    assert new.keys() == judged.keys() and not new.keys() & known.keys()
    assert (len(known), len(new), set(new.values())) == (48, 16, {SHOTS})


def test_a_users_taste_is_the_same_in_both_parts():
    signs = collections.defaultdict(set)
    for row in _users.user_pairs(users=8) + _users.user_pairs("held_out", users=8):
        if more := row["chosen"].count("!") - row["rejected"].count("!"):
            signs[row["user"]].add(more > 0)
        else:
            assert len(row["chosen"]) > len(row["rejected"])
    assert set(map(tuple, signs.values())) == {(True,), (False,)}


def test_hard_users_weigh_more():
    robust, counted = jax.jit(meta_rm.robust), np.array([True, True, False])
    loss = np.float32([0.2, 1.0, 50])
    close(robust(loss, counted, 0.5, 0.5)[:2], [0.2 * 0.3100, 0.6900])
    close(robust(loss, counted, 0.5, 0.0)[:2], [0, 1])
    slope = jax.jit(jax.grad(lambda x: meta_rm.robust(x, counted, 0.5, 0.5)[:2].sum()))(loss)
    through_weights = 0.8 * 0.31 * 0.69  # Since the threshold is the mean of the two.
    close(slope, [0.31 - through_weights, 0.69 + through_weights, 0])


def test_the_meta_loss_is_that_of_one_pair_after_a_step_on_the_other():
    # Users 5 and 0 have two pairs, user 1 has too few, and the last row is padding.
    users, bases, start = np.float32([5, 0, 1, 0, 5, 0]), normal(6, 2, 2), np.float32([0.3, -0.2])
    features = seen(np.zeros((6, 2, 1)), columns={"user": users})

    @jax.jit
    @jax.value_and_grad
    def found(start, labels):
        extras = {"bases": bases, "start": jnp.broadcast_to(start, bases.shape)}
        terms = {"x": Component(meta_rm.after_adapting, {"rate": 0.7})}
        return loss_of(terms, Verdict(bases[..., 0], extras=extras, features=features), labels)

    def expected(start, splits):
        gaps, each = np.float64(bases[:, 0] - bases[:, 1]), []
        for support, query in splits:
            # Adam's first step has the size of the rate, towards the base that fits better.
            step = 0.7 * np.sign(gaps[support] - gaps[support, ::-1])
            each.append(bt(special.softmax(start + step) @ gaps[query]))
        return np.mean(special.expit((each - np.mean(each)) / 0.5) * each)

    ways, met = list(itertools.product([(0, 4), (4, 0)], [(1, 3), (3, 1)])), set()
    for step in range(6):
        value, slope = found(start, pairs(5, step, empty=1))
        (way,) = (way for way in ways if abs(expected(start, way) - value) < 1e-5)
        nudge = np.array([1e-4, 0])
        close(slope[0], (expected(start + nudge, way) - expected(start - nudge, way)) / 2e-4)
        met.add(way)
    assert len(met) > 1
    value, slope = found(start, pairs(3, empty=3))  # Nobody has two pairs.
    close([value, *slope], 0)


def test_the_worst_groups():
    rows = [{"user": user} for user in "aabbcd"]
    verdict = Verdict(np.float32([[1, 0], [0, 1], [0, 1], [0, 0], [1, 0], [0, 1]]))
    judged = scorers.Judged(verdict, pairs(5, empty=1), rows)
    found = [scorers.worst_groups(judged, share=share)["worst_accuracy"] for share in (0, 0.5, 1)]
    close(found, [0.25, 0.375, 1.75 / 3])


def test_a_frozen_weight_does_not_clip_the_others():
    def clipped():
        return optax.chain(optax.clip_by_global_norm(5.0), optax.sgd(1.0))

    grads = {"head": {"a.kernel": 3.0, "b": 4.0}, "params": {"a": np.inf, "b": 100.0}}
    scaled = optimizers.scaled(Component(clipped), {"head.a": 2.0, "head": 1.0}, rest=0.0)
    close(jax.tree.leaves(scaled.update(grads, scaled.init(grads))[0]), [-6, -4, 0, 0])
    misspelt = optimizers.scaled(Component(clipped), {"haed": 0.0})
    with pytest.raises(InputError, match="no weight 'haed'"):
        misspelt.update(grads, misspelt.init(grads))
