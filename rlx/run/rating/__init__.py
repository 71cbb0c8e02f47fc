"""From the name of a reward to scores of given texts: what score, eval and audit share."""
