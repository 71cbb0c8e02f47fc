"""PAL: each user is a mixture of a few shared prototypes, so a new one needs only the shares.

In PAL-A a reward is minus the distance from the user's ideal point, under a hinge loss. In PAL-B it
is a cosine with what the user wants of the prompt. A stage learns from the known users on frozen
features. Then all but the shares is frozen, and those are fitted to ten pairs of each new user.
The baseline is one MLP for everybody, which goes on learning from the same ten pairs.

Rows need a `user`, a number below 2048, and every fourth user is new. On the testbed, two opposed
tastes for flourishes stand in for people. The loss is taken at a reply's last token only.
"""

import flax.linen as nn
import jax.numpy as jnp
from ml_collections import ConfigDict
from pydantic import PositiveInt
from rlx.configs._toys import is_tiny
from rlx.experiments._scorers import run_for, scale_rates
from rlx.experiments.reward_models._users import hold_out_users, with_users

from rlx import Sweep, heads, losses, use, weighted
from rlx.config import Column
from rlx.verdicts import Features, Verdict, scoring

FASTER = 50.0  # Shares and ideal points learn so many times as fast as the MLPs.


@scoring(check=heads.check_user)
def ideal_point(
    net: nn.Module,
    features: Features,
    users: PositiveInt,
    prototypes: PositiveInt = 2,
    width: PositiveInt = 128,
    column: Column = "user",
) -> Verdict:
    h, shares = (
        features.hidden,
        nn.softmax(heads.user_logits(net, features, users, prototypes, column)),
    )
    points = net.param("points", nn.initializers.normal(1.0), (prototypes, h.shape[-1]))
    both = jnp.concatenate([(shares[..., None] * points).sum(1, keepdims=True), h], axis=1)
    mapped = heads.two_layers(both, width, width, "map")
    return Verdict(-jnp.sqrt(((mapped[:, 1:] - mapped[:, :1]) ** 2).sum(-1) + 1e-12))


def arm(base: str, name: str) -> ConfigDict:
    config, users = with_users(base, plain=0.5)
    config.head, config.loss = {
        "pooled": (use(heads.mlp, width=128), config.loss),
        "pal_a": (use(ideal_point, users=users), weighted(losses.hinge)),
        "pal_b": (use(heads.user_mixture, users=users), config.loss),
    }[name]
    config.batch_size, config.optimizer.learning_rate = (
        32,
        2e-3 if is_tiny(config) else 1e-4,
    )
    known = hold_out_users(config)
    if is_tiny(config):
        run_for(known, 150)
        run_for(config, 50)
    if name != "pooled":
        scale_rates(known, {"users": FASTER} | ({"points": FASTER} if name == "pal_a" else {}))
        scale_rates(config, {"users": FASTER}, rest=0.0)
    return config


def get_config(base: str = "reward_model") -> ConfigDict:
    return arm(base, "pal_b")


def get_sweep(base: str = "reward_model") -> Sweep:
    return Sweep({name: arm(base, name) for name in ("pooled", "pal_a", "pal_b")}, seeds=4)
