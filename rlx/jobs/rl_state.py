"""All that changes during an RL run."""

from collections.abc import Mapping
from typing import Any

from flax import struct
from jaxtyping import Array, Float, Int, UInt8

from rlx.jobs.descent import Trained
from rlx.types import ROLES, Rollouts, Variables

SHARED = ""
"""The name of the policy's own weights, among those of roles."""


class Ahead(struct.PyTreeNode):
    """The next step's samples. Their rewards are not state: a resumed run grades them again."""

    position: Int[Array, ""]
    rollouts: Rollouts


class State(struct.PyTreeNode):
    """Checkpoints name their arrays after these fields, so none may be renamed."""

    params: Variables
    moments: Any  # The optimiser's state.
    credit: tuple[Any, ...]  # Of each member of the chain.
    position: Int[Array, ""]  # In the stream of rows, over all hosts.
    # The rest is empty unless the config asks for it.
    critic: Trained | None = None
    online: dict[str, Trained] = struct.field(default_factory=dict)  # Reward models that learn.
    roles: dict[str, Trained] = struct.field(default_factory=dict)  # Those with their own weights.
    shares: Float[Array, " K"] | None = None  # Of the channels, if their gradients are balanced.
    ahead: Ahead | None = None
    queue: UInt8[Array, " N"] | None = None

    def weights(self, frozen: Variables) -> Variables:
        """All that the sampler needs."""
        roles = {name: frozen | params for name, (params, _) in self.roles.items()}
        return frozen | self.params | ({ROLES: roles} if roles else {})

    @property
    def policies(self) -> dict[str, Trained]:
        return {SHARED: (self.params, self.moments)} | self.roles

    @property
    def online_params(self) -> Mapping[str, Variables]:
        return {name: params for name, (params, _) in self.online.items()}
