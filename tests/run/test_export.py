import jax
import numpy as np
import peft
import pytest
import torch
import transformers

import rlx
from rlx import cli, export
from rlx.checkpoints import restore_part
from rlx.errors import InputError
from rlx.models import export as writers
from rlx.models import policy
from rlx.models.huggingface import open_pretrained
from rlx.models.layers import LoRA
from rlx.storage import RunFolder
from tests import toys
from tests.models.test_families import FAMILIES, our_logits
from tests.run.report_folders import write_sweep

TOKENS = list(range(3, 40))


@torch.no_grad()
def logits_of(model):
    return model(torch.tensor([TOKENS])).logits[0].numpy()


@pytest.mark.parametrize("rank", [None, 4])
def test_an_export_gives_the_trained_logits_in_transformers(rank, toy_config, toy_model, tmp_path):
    toy_config.model.lora.rank = rank
    rlx.train(toy_config, tmp_path / "run")
    blueprint, start = toys.load(toy_model, lora=LoRA(rank))
    trained = restore_part(
        RunFolder(tmp_path / "run"), "params", policy.abstract_trainable(blueprint)
    )
    expected = our_logits(blueprint, start | trained, TOKENS)
    assert np.abs(expected - logits_of(toys.torch_model(toy_model))).max() > 0.1

    out = tmp_path / "new/model"
    assert cli.main(["export", str(tmp_path / "run"), str(out), "--step", "best"]) == 0
    reloaded = transformers.AutoModelForCausalLM.from_pretrained(out)
    np.testing.assert_allclose(logits_of(reloaded), expected, atol=1e-4)
    assert "<end>" in transformers.AutoTokenizer.from_pretrained(out).chat_template
    with pytest.raises(InputError, match="already exists"):
        export(tmp_path / "run", out)

    if rank:
        adapter = export(tmp_path / "run", tmp_path / "adapter", adapter=True)
        adapted = peft.AutoPeftModelForCausalLM.from_pretrained(adapter)
        np.testing.assert_allclose(logits_of(adapted), expected, atol=1e-4)
    else:
        with pytest.raises(InputError, match="no adapter"):
            export(tmp_path / "run", tmp_path / "adapter", adapter=True)
        small = export(tmp_path / "run", tmp_path / "small", dtype="bfloat16")
        assert transformers.AutoModelForCausalLM.from_pretrained(small).dtype == torch.bfloat16
        rounded = toys.load(small)[1]["params"]["lm_head"]
        np.testing.assert_array_equal(rounded, reloaded.lm_head.weight.detach().bfloat16().float())


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_is_written_back_in_shards(name, tmp_path, monkeypatch):
    family, settings = FAMILIES[name]
    model = toys.save_model(tmp_path / "base", family, **settings)
    _, variables = toys.load(tmp_path / "base")
    changed = jax.tree.map(lambda x: 1.1 * np.asarray(x), variables["params"])
    monkeypatch.setattr(writers, "_SHARD_BYTES", 20_000)
    (out := tmp_path / "out").mkdir()
    base = open_pretrained(str(tmp_path / "base"))
    writers.write_model(out, base, writers.named_tensors(changed), np.float32)
    assert len(list(out.glob("*.safetensors"))) > 2
    for parameter in model.parameters():
        parameter.data *= 1.1
    np.testing.assert_allclose(logits_of(toys.torch_model(out)), logits_of(model), atol=1e-4)


def test_a_sweep_is_refused_with_the_names_of_its_runs(tmp_path):
    sweep = write_sweep(tmp_path / "sweep", [("grpo", {}, 0, 0.5), ("mine", {}, 0, 0.6)])
    with pytest.raises(InputError, match=r"is a sweep.*sweep/trials: grpo-seed0, mine-seed0"):
        export(sweep, tmp_path / "out")
