"""Small random models, saved by transformers, and helpers to run them."""

import contextlib
import json
import string

import jax
import numpy as np

from rlx import data, recipes, use, weighted
from rlx.config import as_config
from rlx.models import policy
from rlx.models.sources import open_model
from rlx.sharding import MeshSettings, make_mesh
from rlx.storage import RunFolder
from rlx.types import End, Rollouts

EOS, END_OF_TURN, BOS = 0, 1, 2
SIZES = {
    "vocab_size": 48,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "bos_token_id": BOS,
    "eos_token_id": [EOS, END_OF_TURN],
    "pad_token_id": None,
}


def save_tokenizer(folder):
    """Letters and digits, and a few longer tokens. Like Llama's, it adds BOS; so does its chat."""
    import tokenizers
    import transformers

    merges = [("a", "b"), ("b", "c"), ("ab", "c"), ("1", "2")]
    pieces = ["<eos>", "<end>", "<bos>", *string.ascii_lowercase, *string.digits, *"Ġ+=?:"]
    pieces += ["".join(pair) for pair in merges]
    core = tokenizers.Tokenizer(tokenizers.models.BPE({p: i for i, p in enumerate(pieces)}, merges))
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    core.post_processor = tokenizers.processors.TemplateProcessing(
        single="<bos> $A", special_tokens=[("<bos>", BOS)]
    )
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=core,
        bos_token="<bos>",
        eos_token="<eos>",
        pad_token="<eos>",
        extra_special_tokens=["<end>"],
    )
    tokenizer.chat_template = (
        "<bos>{% for m in messages %}{{ m.role[0] }}:{{ m.content }}<end>{% endfor %}"
        "{% if add_generation_prompt %}a:{% endif %}"
    )
    tokenizer.save_pretrained(folder)


def save_model(folder, family="llama", seed=0, save_options=None, kind="CausalLM", **settings):
    """Every tensor is random, norms and biases too, so that none can be mislaid unnoticed."""
    import torch
    import transformers

    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(family, **SIZES | settings)
    make = getattr(transformers, f"AutoModelFor{kind}").from_config
    model = make(config, attn_implementation="eager")
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.15 * torch.randn_like(parameter)
    model.save_pretrained(folder, **save_options or {})
    save_tokenizer(folder)
    return model.eval()


def torch_model(folder):
    import torch
    import transformers

    return transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    ).eval()


def torch_logprobs(model, rollouts, temperature=1.0):
    """The plain way: each sample alone, after its own copy of the prompt. `[B, G, T]`."""
    import torch

    out = torch.zeros(rollouts.tokens.shape)
    for b, g in np.ndindex(rollouts.lengths.shape):
        prompt = rollouts.prompts[b, : rollouts.prompt_lengths[b]].tolist()
        completion = rollouts.tokens[b, g, : rollouts.lengths[b, g]].tolist()
        logits = model(torch.tensor([prompt + completion])).logits[0, len(prompt) - 1 : -1]
        logprobs = (logits / temperature).log_softmax(-1)
        out[b, g, : len(completion)] = logprobs[range(len(completion)), completion]
    return out * torch.tensor(rollouts.mask)


def load(folder, mesh=(1, 1, 1), compute=None, **model):
    """A blueprint on the first devices, and all its variables."""
    pretrained = open_model(str(folder))
    blueprint = policy.make_blueprint(
        pretrained.architecture,
        policy.ModelSettings(str(folder), **model),
        compute or policy.ComputeSettings(),
        make_mesh(MeshSettings(*mesh), jax.devices()[: np.prod(mesh)]),
    )
    pretrained.check(policy.abstract_base(blueprint)["params"])
    frozen = policy.load_base(blueprint, pretrained) if blueprint.lora.rank else {}
    return blueprint, frozen | policy.initial_trainable(blueprint, pretrained, jax.random.key(0))


def random_rollouts(prompt_lengths, lengths, max_tokens=None, seed=0, vocab=48):
    """Random tokens everywhere, in the padding too."""
    rng, lengths = np.random.default_rng(seed), np.int32(lengths)
    shape = (*lengths.shape, max_tokens or lengths.max())
    return Rollouts(
        prompts=rng.integers(vocab, size=(len(lengths), max(prompt_lengths)), dtype=np.int32),
        prompt_lengths=np.int32(prompt_lengths),
        tokens=rng.integers(vocab, size=shape, dtype=np.int32),
        lengths=lengths,
        mask=np.arange(shape[-1]) < lengths[..., None],
        logprobs=np.zeros(shape, np.float32),
        entropy=np.zeros(shape, np.float32),
        ends=np.full(lengths.shape, End.EOS.value, np.int32),
    )


def letter_share(completion, letter):
    return completion.count(letter) / max(len(completion), 1)


def checksum(completion):
    return sum(completion.encode()) % 7


def write_rows(file, prompts=("one", "two", "three", "four", "five", "six")):
    file.write_text("".join(json.dumps({"prompt": p, "letter": "a"}) + "\n" for p in prompts))
    return str(file)


def rl_config(arguments):
    """Teaches a toy model to write the letter a. `arguments` is "model folder,data file"."""
    model, file = arguments.split(",")
    config = recipes.rl()
    config.model.name = model
    config.data = use(data.load, path=file)
    config.evaluation.data = use(data.load, path=file)
    config.evaluation.samples = 4
    config.rewards = weighted(letter_share)
    config.grading.workers = 0
    config.steps, config.batch_size = 3, 2
    config.prompts.max_tokens = 24
    config.sampling.group_size, config.sampling.max_tokens = 4, 4
    config.compute.row_tokens = 32  # The shortest bucket, so one compiled update serves all.
    config.optimizer.learning_rate = 1e-2
    return config


def with_stages(config):
    """Sampling, SFT on the best samples, and RL from there."""
    sample, imitate = recipes.rejection_sampling(), recipes.sft()
    for key in ("data", "rewards", "grading", "sampling", "prompts", "compute"):
        sample[key] = as_config(config[key].to_dict())
    sample.model.name = imitate.model.name = config.model.name
    sample.accept, sample.keep, sample.steps, sample.batch_size = "scored", 2, 6, 2
    sample.sampling.max_tokens, sample.sampling.group_size, sample.checkpoint_every = 8, 16, 2
    imitate.data = use(data.load, path="stage:sample/data/*.jsonl")
    imitate.steps, imitate.batch_size, imitate.checkpoint_every = 4, 2, 2
    imitate.prompts.max_tokens = imitate.compute.row_tokens = 32
    imitate.optimizer.learning_rate = 1e-2
    config.stages.sample, config.stages.imitate = sample, imitate
    config.model.name = "stage:imitate"
    return config


def metrics(folder):
    """A run's steps, without their timings."""
    rows = RunFolder(folder).read_metrics()
    return [{k: v for k, v in row.items() if not k.startswith("time/")} for row in rows]


@contextlib.contextmanager
def compilations():
    """Yields a list that gains the name of every program that XLA is asked for."""
    names = []

    def listen(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def moved_for_each_token(config):
    """What `rlx plan` would say of the sampler, when compiled for the devices at hand."""
    from rlx.jobs.base import parse_settings
    from rlx.run.planning.estimate import blueprint_on
    from rlx.run.planning.programs import phases

    _, settings = parse_settings(config)
    blueprint = blueprint_on(settings, jax.devices())
    return next(p.each_token for p in phases(settings, blueprint) if p.name == "sample")
