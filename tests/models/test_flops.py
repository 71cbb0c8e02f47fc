import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from rlx.data.packing import pack
from rlx.models import flops
from rlx.models.huggingface import open_pretrained
from tests import toys


@torch.no_grad()
def test_the_count_is_that_of_pytorch_decoding_token_by_token(toy_model):
    model, cache = toys.torch_model(toy_model), None
    with FlopCounterMode(display=False) as counter:
        for _ in range(9):
            cache = model(torch.tensor([[3]]), past_key_values=cache).past_key_values
    architecture = open_pretrained(str(toy_model)).architecture
    found = flops.forward(architecture, [1], [[9]])
    assert found == pytest.approx(counter.get_total_flops(), rel=1e-3)


def test_a_prompt_counts_once_and_a_window_bounds_attention(tmp_path):
    toys.save_model(tmp_path, "gemma2", sliding_window=3, head_dim=8)
    arch = open_pretrained(str(tmp_path)).architecture
    # Positions 0-3 are the prompt's, and its samples feed 4, 5 and 4. One layer sees only 3.
    seen = (1 + 2 + 3 + 4 + 5 + 6 + 5) + (1 + 2 + 3 + 3 + 3 + 3 + 3)
    layer = 32 * (3 * 48 + 2 * 6 * 8)
    expected = 2 * (7 * 2 * layer + seen * 2 * 32 + 5 * 48 * 32)
    assert flops.forward(arch, [4, 7], [[3, 2], [0, 0]]) == expected


def test_padding_is_told_from_real_tokens():
    rollouts = toys.random_rollouts([1, 6], [[1, 1], [4, 2]])
    (rows,) = pack(rollouts, rows=2, row_tokens=64)
    np.testing.assert_array_equal(rows.filled, np.arange(64) < [[12], [3]])
