"""TreeRPO: each stretch of a reply is compared with its siblings in a tree (arXiv:2506.05183).

A leaf is worth its reward, and an inner node the mean of its children. A node's own tokens get
(value - m) / (m (1 - m)), where m is the mean of it and its siblings, if their values span over
0.1. The claim is higher accuracy than GRPO's after as many updates and sampled tokens.

Stand-ins: three children a node, where the paper has eight, to a depth of three. GRPO's groups are
as large as the tree's tokens pay for; `count/sampled_tokens` shows how well that holds on another
base. Ours: the divisor, the KL's weight in both arms, and that siblings which span too little still
count in the KL and in the number of tokens. A leaf that is cut off is graded as it stands.
"""

from ml_collections import ConfigDict
from rlx.configs._toys import is_tiny
from rlx.experiments._comparison import beside

from rlx import Sweep, chain, credit, losses, recipes, use, weighted


def grpo(base: str) -> ConfigDict:
    config = recipes.load(base)
    # The tree has 3 + 9 + 27 nodes, each a third of a reply. The testbed's often end early.
    config.sampling.group_size = 11 if is_tiny(config) else 13
    config.loss = weighted(
        policy=use(losses.clipped_surrogate, average="tokens"),
        kl=use(losses.kl, average="tokens", weight=0.001),
    )
    return config


def get_config(base: str = "tiny") -> ConfigDict:
    config = grpo(base)
    config.tree.branches, config.sampling.group_size = (3, 3, 3), 27
    # The testbed's replies use little more than half of their room.
    config.tree.tokens = 4 if is_tiny(config) else config.sampling.max_tokens // 3
    config.credit = chain(
        credit.combine, use(credit.against_siblings, scale="bernoulli", min_spread=0.1)
    )
    return config


def get_sweep(base: str = "tiny") -> Sweep:
    return beside("treerpo", get_config(base), grpo(base))
