"""PPO with a critic and generalised advantage estimation (arXiv:1707.06347, 1506.02438).

The critic is a second copy of the starting model with a value head that starts at zero, and has no
warm-up. It learns at five times the base recipe's rate. Each token pays its own KL. Both arms take
two updates a batch.
"""

from ml_collections import ConfigDict
from rlx.experiments._comparison import beside_grpo

from rlx import Sweep, chain, credit, losses, recipes, use, weighted


def with_ppo(config: ConfigDict) -> ConfigDict:
    config.critic = recipes.critic()
    config.critic.optimizer.learning_rate = 5 * config.optimizer.learning_rate
    config.credit = chain(
        credit.on_last_token,
        use(credit.kl_penalty, beta=0.05),
        use(credit.gae, lam=0.95),
        credit.whiten,
    )
    config.loss = weighted(policy=use(losses.clipped_surrogate, average="tokens"))
    config.minibatches = 2
    return config


def get_config(base: str = "tiny") -> ConfigDict:
    return with_ppo(recipes.load(base))


def get_sweep(base: str = "tiny") -> Sweep:
    return beside_grpo("ppo", get_config(base), base)
