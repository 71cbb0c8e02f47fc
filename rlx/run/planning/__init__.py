"""`rlx plan`: compiling a run for a TPU pod that you do not hold."""
