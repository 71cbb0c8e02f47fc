"""`rlx eval`, for a policy and for a reward."""
