import numpy as np
import pytest
from numpy.testing import assert_allclose

from rlx import InputError, credit
from rlx.config import Component
from rlx.credit import trees
from tests.credit.cases import channel, group, items, run, total

NAN = np.nan
# Steps of 2, 1 and 2 tokens, and a sample of one step.
STEPS = group([1, 0], [5, 2], 6, steps=np.int32([[[0, 0, 1, 2, 2, 0], [0] * 6]]))


def of_one(scores, *chain):
    found = run(chain, {"p": items([[scores]])}, group([1]))[0]["p"]
    return found.values[0, 0] if found.listed is None else found.values[found.listed]


def test_clip_and_delta():
    scores, clip = [0.9, 0.3, 0.8, 0.6], Component(credit.clip_steps, {"threshold": 0.5})
    assert_allclose(of_one(scores, clip), [0, -0.2, 0, 0], atol=1e-6)
    assert_allclose(of_one(scores, credit.step_delta), [0.6, -0.5, 0.8, 0], atol=1e-6)
    assert_allclose(of_one(scores, clip, credit.step_delta), [0.2, -0.2, 0, 0], atol=1e-6)
    assert_allclose(of_one(scores, credit.clip_steps), [0, -0.35, 0, -0.05], atol=1e-6)
    assert of_one([0.9], credit.step_delta).tolist() == [0]


def test_deltas_telescope_over_steps_without_a_score():
    found = of_one([0.9, NAN, 0.3, 0.8, 0.6, NAN], credit.step_delta, credit.return_to_go)
    assert_allclose(found, [0.9, 0.3, 0.8, 0], atol=1e-6)


@pytest.mark.parametrize(
    ("how", "expected"), {"mean": 0.7333, "product": 0.36, "min": 0.5, "last": 0.8}.items()
)
def test_reductions(how, expected):
    reduce = Component(credit.reduce, {"how": how})
    assert of_one([0.9, 0.5, 0.8, NAN], reduce) == pytest.approx(expected, abs=1e-4)
    assert of_one([NAN], reduce) == 0


def test_potentials_and_discounted_returns():
    differences = Component(credit.potential_differences, {"start": 0.5, "discount": 0.5})
    assert_allclose(of_one([1, NAN, 4, 2], differences), [0, 1, -3])
    assert_allclose(
        of_one([1, 4, 2], Component(credit.return_to_go, {"discount": 0.5})), [3.5, 5, 2]
    )


def test_steps_are_standardised_over_the_whole_group():
    values = np.float32([[[1, 2, 6], [3, NAN, NAN]]])
    found = run([Component(credit.standardize, {"pool": "steps"})], {"p": items(values)}, STEPS)
    assert_allclose(found[0]["p"].filled(), np.nan_to_num(values - 3) / 2.1603, atol=1e-4)


@pytest.mark.parametrize(
    ("on", "expected"), {"last": [2, 2, 4, 16, 16, 0], "every": [12, 12, 14, 16, 16, 0]}.items()
)
def test_the_outcome_joins_the_steps(on, expected):
    scores = {"p": items([[[1, 2, 3], [5, NAN, NAN]]], 2.0), "o": channel([[10, 20]])}
    found = total([Component(credit.combine_steps, {"on": on}), credit.on_steps], scores, STEPS)
    assert found.tolist() == [expected, [30, 30, 0, 0, 0, 0]]


def plain_gae(rewards, values, discount, lam):
    errors = np.add(rewards, discount * np.append(values[1:], 0)) - values
    return [sum((discount * lam) ** k * e for k, e in enumerate(errors[t:])) for t in range(3)]


def test_gae_over_steps_with_a_reward_as_the_critic():
    scores = {"p": items([[[0.6, 0.2, 0.9], [0.4, NAN, NAN]]], None), "o": channel([[1, 0]])}
    gae = Component(credit.step_gae, {"values": "p", "discount": 0.9, "lam": 0.5})
    found = total([gae], scores, STEPS)
    assert_allclose(found[0, :3], plain_gae([0, 0, 1], [0.5, 0.6, 0.2], 0.9, 0.5), atol=1e-6)
    assert_allclose(found[1], [-0.5, 0, 0, 0, 0, 0], atol=1e-6)


def test_gae_over_steps_with_the_critic():
    rollouts = STEPS.replace(values=np.float32([[[0.5, 9, 0.6, 0.2, 9, 9], [0.1] * 6]]))
    scores = {"p": items([[[1, 2, 3], [0, NAN, NAN]]]), "o": channel([[1, 0]])}
    gae = Component(credit.critic_step_gae, {"discount": 0.9, "lam": 0.5})
    found = run([gae], scores, rollouts)[0]["total"]
    expected = np.array(plain_gae([1, 2, 4], values := [0.5, 0.6, 0.2], 0.9, 0.5))
    assert_allclose(found.values[0, 0, :5], expected.repeat([2, 1, 2]), atol=1e-6)
    assert_allclose(found.returns[0, 0, :5], (expected + values).repeat([2, 1, 2]), atol=1e-6)


def test_a_list_that_may_not_be_of_steps_is_placed_only_on_request():
    scores = {"tests": items([[[1, 2], [3, 4]]]).replace(of_steps=False)}
    for transform in (credit.on_steps, credit.combine_steps):
        with pytest.raises(InputError, match=r"'tests' may not be one for each step"):
            run([transform], scores, STEPS)
    found = run([Component(credit.on_steps, {"uneven": True})], scores, STEPS)[0]["tests"]
    assert found.values[0].tolist() == [[1, 1, 2, 0, 0, 0], [3, 3, 0, 0, 0, 0]]


def on_tree(member, rewards, inherited, lengths):
    rollouts = group(rewards, lengths, inherited=np.int32([inherited]))
    return run([member], {"r": channel([rewards])}, rollouts)[0]["r"].values[0]


def test_siblings_are_compared_by_the_bernoulli_variance():
    member = Component(credit.against_siblings, {"scale": "bernoulli", "min_spread": 0.1})
    found = on_tree(member, [1, 1, 1, 0, 0, 0], [0, 1, 0, 1, 0, 1], 2)
    assert_allclose(found, [[2, 0], [2, 0], [0, 2], [0, -2], [-2, 0], [-2, 0]], atol=1e-6)
    assert not on_tree(member, [0.49, 0.51], [0, 0], 1).any()
    assert_allclose(
        on_tree(credit.against_siblings, [0.49, 0.51], [0, 0], 1).ravel(),
        [-0.7071, 0.7071],
        atol=1e-3,
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_a_random_tree_beside_a_recursion(seed):
    """Nodes have uneven lengths, some branches end early, and one leaf has no score."""
    rng, leaves = np.random.default_rng(seed), []

    def grow(branches, inherited, length):
        """The places of the leaves below, and the children as (start, end, their own result)."""
        if not branches or (length and rng.random() < 0.25):
            reward = NAN if len(leaves) == seed else float(rng.random())
            count = int(np.prod(branches))
            leaves.extend((length if n else inherited, length, reward) for n in range(count))
            return range(len(leaves) - count, len(leaves)), []
        first, children = len(leaves), []
        for n in range(branches[0]):
            end = length + int(rng.integers(1, 4))
            children.append((length, end, grow(branches[1:], length if n else inherited, end)))
        return range(first, len(leaves)), children

    root = grow([3, 2, 2], 0, 0)
    inherited, lengths, rewards = map(np.array, zip(*leaves, strict=True))
    values, leads = np.zeros((2, 12, lengths.max()))

    def fill(children):
        known = [rewards[own][~np.isnan(rewards[own])] for _, _, (own, _) in children]
        means = [own.mean() for own in known if len(own)]
        for (start, end, (own, below)), scored in zip(children, known, strict=True):
            if len(scored):
                values[own, start:end] = scored.mean()
                leads[own, start:end] = scored.mean() - np.mean(means)
            fill(below)

    fill(root[1])
    arguments = (rewards.tolist(), inherited, lengths)
    assert_allclose(on_tree(credit.node_values, *arguments), values, atol=1e-6)
    found = on_tree(Component(credit.against_siblings, {"scale": "none"}), *arguments)
    assert_allclose(found, leads, atol=1e-6)

    # The loss sees each node once, with the mean of its leaves, even if its first has no score.
    rollouts = group(rewards, lengths, inherited=np.int32([inherited]))
    once = trees.count_once({"r": channel([rewards])}, rollouts)["r"]
    seen = once.per_token(rollouts.replace(mask=rollouts.drawn))
    assert_allclose(trees.in_every_leaf(seen, rollouts)[0] * rollouts.mask[0], values, atol=1e-6)
