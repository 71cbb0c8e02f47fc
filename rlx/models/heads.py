"""Heads: functions `(net, features, **options)` from a backbone's features to a `Verdict`.

A head is the body of the compact Flax module `net`. So it may call layers, declare `net.param`,
and draw `net.make_rng("noise")`, which is always the same outside training.
"""

from collections.abc import Mapping
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float
from pydantic import PositiveFloat, PositiveInt

from rlx.config import Component, Share
from rlx.config.names import Column, Word
from rlx.errors import InputError
from rlx.verdicts import Features, Verdict, scoring

__all__ = [
    "beta",
    "ensemble",
    "linear",
    "log_ratio",
    "mean_logprob",
    "mlp",
    "ordinal",
    "preference_embedding",
    "scalar",
    "similarity",
    "user_mixture",
]

Activation = Literal["relu", "silu", "gelu", "tanh"]


def linear(outputs: int, name: str | None = None, bias: bool = True) -> nn.Dense:
    """A dense layer for a head's outputs.

    A small start keeps the first rewards near 0, whatever the size of the hidden states.
    """
    return nn.Dense(
        outputs, bias, precision="highest", kernel_init=nn.initializers.normal(0.02), name=name
    )


def two_layers(
    x: Float[Array, "... I"], width: int, outputs: int, name: str, activation: Activation = "relu"
) -> Float[Array, "... O"]:
    """A dense layer of `width`, an activation and a `linear` one. Both are named after `name`."""
    inner = nn.Dense(width, precision="highest", name=f"{name}_in")(x)
    return linear(outputs, f"{name}_out")(getattr(nn, activation)(inner))


def unit(x: Float[Array, "... E"]) -> Float[Array, "... E"]:
    return x * jax.lax.rsqrt((x**2).sum(-1, keepdims=True) + 1e-12)


def scalar(net: nn.Module, features: Features) -> Verdict:
    """One linear output without a bias, as in Hugging Face's sequence classifiers."""
    return Verdict(linear(1, "score", bias=False)(features.hidden)[..., 0])


def mlp(
    net: nn.Module,
    features: Features,
    width: PositiveInt | None = None,
    activation: Activation = "relu",
    dropout: Share = 0.0,
) -> Verdict:
    """Dropout, a layer of `width` (by default the backbone's), and one output."""
    x = features.hidden
    if features.training:
        kept = jax.random.uniform(net.make_rng("noise"), x.shape) >= dropout
        x = x * kept / jnp.maximum(1 - dropout, 1e-6)
    return Verdict(two_layers(x, width or x.shape[-1], 1, "mlp", activation)[..., 0])


def ensemble(
    net: nn.Module, features: Features, members: PositiveInt = 3, width: PositiveInt | None = None
) -> Verdict:
    """Heads that differ in their first weights: linear ones, or with a `width`, MLPs."""
    x = features.hidden
    if width is None:
        each = linear(members, "members", bias=False)(x)
    else:
        each = jnp.concatenate([two_layers(x, width, 1, f"member_{k}") for k in range(members)], -1)
    return Verdict(each.mean(-1), members=each)


def ordinal(
    net: nn.Module, features: Features, levels: PositiveInt = 9, words: tuple[Word, ...] = ()
) -> Verdict:
    """A distribution over the ratings 1 to `levels`, with its mean as the reward.

    With `words` it has no weights: the ratings are those tokens, by the model's own logits.
    """
    if (len(words) or levels) < 2:
        raise InputError("Ratings need at least two levels.")
    logits = (
        linear(levels, "ratings")(features.hidden) if features.logits is None else features.logits
    )
    logs, ratings = nn.log_softmax(logits), jnp.arange(1.0, logits.shape[-1] + 1)
    mean = (jnp.exp(logs) * ratings).sum(-1)
    variance = (jnp.exp(logs) * (ratings - mean[..., None]) ** 2).sum(-1)
    return Verdict(mean, variance=variance, distribution=logs)


def beta(net: nn.Module, features: Features, start: PositiveFloat = 4.0) -> Verdict:
    """A Beta distribution over a chance. The reward is the logit of its mean.

    Its `concentration`, in `extras`, begins at `start`.
    """
    logits = linear(1, "score", bias=False)(features.hidden)[..., 0]
    raw = nn.Dense(1, precision="highest", kernel_init=nn.initializers.zeros, name="concentration")
    offset = start + jnp.log(-jnp.expm1(-start))  # The inverse of softplus.
    concentration = nn.softplus(raw(features.hidden)[..., 0] + offset) + 1e-3
    variance = nn.sigmoid(logits) * nn.sigmoid(-logits) / (concentration + 1)
    return Verdict(logits, variance=variance, extras={"concentration": concentration})


@scoring(reads=("prompt",))
def preference_embedding(
    net: nn.Module,
    features: Features,
    planes: PositiveInt = 4,
    normalize: bool = True,
    gated: bool = False,
) -> Verdict:
    """Each completion is a point in each of some planes, and beats those that lie anticlockwise.

    So preferences may form cycles. A reward is the mean gap to the completions of the same group.
    """
    points = linear(2 * planes, "points", bias=False)(features.hidden)
    gates = jnp.ones((len(points), planes))
    if gated:
        assert features.prompt is not None
        logits = linear(planes, "gates", bias=False)(features.prompt)
        gates = planes * nn.softmax(logits / features.prompt.shape[-1] ** 0.5)
    gaps = signed_areas(unit(points) if normalize else points, gates)
    rivals = features.exists[:, None]
    return Verdict((gaps * rivals).sum(-1) / jnp.maximum(rivals.sum(-1), 1), gaps=gaps)


def signed_areas(
    points: Float[Array, "B G 2K"], gates: Float[Array, "B K"]
) -> Float[Array, "B G G"]:
    """The sum over planes of gate x (a_i b_j - b_i a_j)."""
    a, b = points[..., 0::2], points[..., 1::2]
    half = jnp.einsum("bik,bjk,bk->bij", a, b, gates, precision="highest")
    return half - half.mT


def check_user(columns: Mapping[str, Any], users: int, column: str, **_: Any) -> None:
    """Refuses a row whose `column` numbers none of the `users`. For `scoring(check=...)`.

    For a head with a table of `users`: an index past its end would silently read the last.
    """
    user = columns[column]
    if not (isinstance(user, float) and user.is_integer() and 0 <= user < users):
        raise InputError(f"`{column}` should number a user from 0 to {users - 1}, not {user}.")


def user_logits(
    net: nn.Module, features: Features, users: int, count: int, column: str
) -> Float[Array, "B K"]:
    """Each row's entry in the weight `users`, which starts at 0 and is all that a user owns."""
    table = net.param("users", nn.initializers.zeros, (users, count))
    return table[features.columns[column].astype(int)]


@scoring(reads=("prompt",), check=check_user)
def user_mixture(
    net: nn.Module,
    features: Features,
    users: PositiveInt,
    prototypes: PositiveInt = 2,
    width: PositiveInt = 128,
    column: Column = "user",
) -> Verdict:
    """A scaled cosine between the completion and what its user wants of the prompt.

    That is a mixture of shared prototypes. A user's own weights are only the logits of the shares.
    """
    assert features.prompt is not None
    log_scale = net.param("log_scale", nn.initializers.constant(-jnp.log(0.07)), ())
    wishes = [two_layers(features.prompt, width, width, f"wish_{k}") for k in range(prototypes)]
    shares = nn.softmax(user_logits(net, features, users, prototypes, column))
    cosines = mixed_cosine(
        two_layers(features.hidden, width, width, "reply"), jnp.stack(wishes, 1), shares
    )
    return Verdict(jnp.minimum(jnp.exp(log_scale), 100) * cosines)


def mixed_cosine(
    replies: Float[Array, "B G D"], wishes: Float[Array, "B K D"], shares: Float[Array, "B K"]
) -> Float[Array, "B G"]:
    wish = (wishes * shares[..., None]).sum(1, keepdims=True)
    return (unit(replies) * unit(wish)).sum(-1)


@scoring(reads=("prompt",))
def similarity(net: nn.Module, features: Features) -> Verdict:
    """The cosine between prompt and completion, for an encoder that reads them apart."""
    assert features.prompt is not None
    return Verdict((unit(features.hidden) * unit(features.prompt)[:, None]).sum(-1))


@scoring(reads=("reference",))
def log_ratio(net: nn.Module, features: Features, beta: PositiveFloat = 1.0) -> Verdict:
    """A policy's implicit reward: beta (log p - log p under the reference). It has no weights."""
    return Verdict(beta * features.log_ratios)


@scoring(reads=("logprobs",))
def mean_logprob(net: nn.Module, features: Features) -> Verdict:
    """The implicit reward of a policy that has no reference."""
    assert features.logprobs is not None
    return Verdict(features.logprobs / jnp.maximum(features.lengths, 1))


class _Head(nn.Module):
    @nn.compact
    def __call__(self, head: Component, features: Features) -> Any:
        return head(self, features)


def initialize(head: Component, features: Features, key: jax.Array) -> dict[str, Any]:
    """The weights by dotted name. It runs as in training, which may use more of them."""
    keys = dict(zip(("params", "noise", "dropout"), jax.random.split(key, 3), strict=True))
    made = _Head().init(keys, head, features.replace(training=True))
    return flatten_dict(made.get("params", {}), sep=".")


def apply(
    head: Component, weights: Mapping[str, Any], features: Features, key: jax.Array | None = None
) -> Verdict:
    """With a `key`, as in training."""
    features = features.replace(training=key is not None)
    noise, dropout = jax.random.split(jax.random.key(0) if key is None else key)
    variables = {"params": unflatten_dict(dict(weights), sep=".")}
    verdict = _Head().apply(variables, head, features, rngs={"noise": noise, "dropout": dropout})
    if not isinstance(verdict, Verdict) or verdict.rewards.shape != features.lengths.shape:
        raise InputError("A head should return a Verdict whose rewards have the shape [B, G].")
    return verdict.replace(features=features)
