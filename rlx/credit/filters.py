"""Which groups are worth an update. The RL job samples new prompts in place of the others."""

import numpy as np
from jaxtyping import Bool

from rlx.types import Channel, Scores


def mixed_outcomes(correctness: Channel, scores: Scores) -> Bool[np.ndarray, " B"]:
    """For `config.group_filter`: the groups whose scored samples are not all equally correct."""
    marks, valid = np.asarray(correctness.values), np.asarray(correctness.valid)
    return np.where(valid, marks, -np.inf).max(1) > np.where(valid, marks, np.inf).min(1)
