"""Episodes of several turns: environments, tools and teams. docs/agents.md describes them."""

from rlx.data.turns import Turn
from rlx.envs import image_tools, tools
from rlx.envs.image_tools import ImageTools
from rlx.envs.protocol import Environment, Script, Scripted, Step
from rlx.envs.tool_use import Tools

__all__ = [
    "Environment",
    "ImageTools",
    "Script",
    "Scripted",
    "Step",
    "Tools",
    "Turn",
    "image_tools",
    "tools",
]
