"""`rlx score`: a reward applied to completions. Only models and judges import JAX."""
