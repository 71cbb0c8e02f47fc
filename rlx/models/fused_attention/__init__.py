"""Attention over packed trees that never holds an L x L array, as Pallas kernels for TPU and GPU.

JAX's splash attention takes a mask that depends on the data only as a dense array, and cuDNN has
no mask for ancestry, hence kernels of our own. `folds` has the mathematics, `schedule` finds the
blocks worth visiting, and `tpu` and `gpu` run a fold over them. `cached` attends over a
KV cache instead, for decoding.
"""

from rlx.models.fused_attention.attend import fused_attention as fused_attention
from rlx.models.fused_attention.cached import cached_attention as cached_attention
from rlx.models.fused_attention.cached import write_on_tpu as write_on_tpu
