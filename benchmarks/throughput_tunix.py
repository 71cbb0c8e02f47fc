"""The workload of configs/throughput.py in Tunix, which needs an environment of its own.

    pip install google-tunix==0.1.7
    python benchmarks/throughput_tunix.py FILE WORKDIR STEPS PROMPTS SAMPLES MAX_TOKENS

Appends a line to WORKDIR/metrics.jsonl after each update, before the next step samples.
"""

import functools
import json
import sys
import time
from pathlib import Path
from typing import Any

import huggingface_hub
import jax
import numpy as np
import optax
import transformers
from flax import nnx
from tunix.models.llama3 import model as llama
from tunix.models.llama3 import params as llama_params
from tunix.rl import function_registry, rl_cluster
from tunix.rl.grpo import grpo_learner
from tunix.rl.rollout import base_rollout

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MICRO_BATCH_TOKENS = 3328  # Keeps both workloads under about 14 GiB without recomputing layers.


def digit_share(completions: list[str], **_: Any) -> list[float]:
    return [sum(map(str.isdigit, text)) / max(len(text), 1) for text in completions]


class Clock:
    """Writes each step's seconds in the form that rlx does."""

    def __init__(self, file: Path, model: Any) -> None:
        self.file, self.model, self.start = file, model, time.perf_counter()

    def __call__(self, buffer: Any) -> None:
        if not buffer.metrics:  # Closing the learner flushes an empty buffer.
            return
        jax.block_until_ready(nnx.state(self.model))
        lengths, _ = buffer.metrics["completions/mean_length"]
        line = {"time/step": time.perf_counter() - self.start, "length": float(np.mean(lengths))}
        with self.file.open("a") as stream:
            print(json.dumps(line), file=stream)
        self.start = time.perf_counter()


def load_model(mesh: jax.sharding.Mesh) -> Any:
    folder = huggingface_hub.snapshot_download(MODEL, allow_patterns=["config.json", "model.*"])
    config = json.loads(Path(folder, "config.json").read_text())
    # Tunix's Llama does not pass its config's rope_theta on, and would use 1,000,000.
    llama.apply_rope = functools.partial(llama.apply_rope, rope_theta=config["rope_theta"])
    shape = llama.ModelConfig(
        num_layers=config["num_hidden_layers"],
        vocab_size=config["vocab_size"],
        embed_dim=config["hidden_size"],
        hidden_dim=config["intermediate_size"],
        num_heads=config["num_attention_heads"],
        head_dim=config["hidden_size"] // config["num_attention_heads"],
        num_kv_heads=config["num_key_value_heads"],
        rope_theta=config["rope_theta"],
        norm_eps=config["rms_norm_eps"],
        weight_tying=config["tie_word_embeddings"],
        remat_config=llama.RematConfig.NONE,
    )
    return llama_params.create_model_from_safe_tensors(folder, shape, mesh, jax.numpy.float32)


def main(file: str, workdir: str, steps: int, prompts: int, samples: int, max_tokens: int) -> None:
    # Tunix masks every pad token, and this model's own also ends each turn of the prompt.
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL, pad_token="<|endoftext|>")
    lines = Path(file).read_text().splitlines()[: steps * prompts]
    if len(lines) < steps * prompts:
        sys.exit(f"{file} has {len(lines)} questions, and {steps} steps need {steps * prompts}.")
    chats = [[{"role": "user", "content": json.loads(line)["question"]}] for line in lines]
    texts = tokenizer.apply_chat_template(chats, add_generation_prompt=True, tokenize=False)
    prompt_tokens = max(len(tokenizer.encode(text)) for text in texts)
    row_tokens = prompt_tokens + max_tokens

    # Tunix's smallest micro-batch is a whole group. One that is too large goes in as several
    # smaller groups of the same prompt, and the advantages still compare all of its samples.
    fitting = MICRO_BATCH_TOKENS // row_tokens
    group = max(n for n in range(2, samples + 1) if samples % n == 0 and n <= fitting)
    groups = prompts * samples // group
    batches = np.repeat(texts, samples // group).reshape(steps, groups)
    advantages = function_registry.get_advantage_estimator("grpo")
    function_registry.register_advantage_estimator("whole_group")(
        lambda rewards, num_generations: advantages(rewards, samples)
    )

    # On one mesh, the sampler shares the trainer's weights and never runs ahead of it.
    mesh = jax.sharding.Mesh(np.reshape(jax.devices()[:1], (1, 1)), ("fsdp", "tp"))
    settings = rl_cluster.ClusterConfig(
        role_to_mesh={rl_cluster.Role.ACTOR: mesh, rl_cluster.Role.ROLLOUT: mesh},
        training_config=rl_cluster.RLTrainingConfig(
            actor_optimizer=optax.chain(
                optax.clip_by_global_norm(1.0), optax.adamw(1e-6, weight_decay=0.0)
            ),
            max_steps=steps,
            eval_every_n_steps=steps,  # Required, though there is no evaluation set.
            mini_batch_size=groups,
            rollout_micro_batch_size=groups,
            train_micro_batch_size=None if prompts * samples <= fitting else 1,
        ),
        rollout_config=base_rollout.RolloutConfig(
            max_prompt_length=prompt_tokens,
            max_tokens_to_generate=max_tokens,
            kv_cache_size=row_tokens,
            temperature=1.0,
            top_p=1.0,  # Samples without sorting. None would be greedy.
        ),
    )
    model = load_model(mesh)
    cluster = rl_cluster.RLCluster(actor=model, tokenizer=tokenizer, cluster_config=settings)
    algorithm = grpo_learner.GRPOConfig(
        num_generations=group, num_iterations=1, beta=0.0, advantage_estimator="whole_group"
    )
    learner = grpo_learner.GRPOLearner(cluster, algorithm, reward_fns=digit_share)

    Path(workdir).mkdir(parents=True, exist_ok=True)
    clock = Clock(Path(workdir, "metrics.jsonl"), cluster.actor_trainer.model)
    cluster.with_external_metrics_logger(clock)
    learner.train([{"prompts": batch} for batch in batches])


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], *map(int, sys.argv[3:]))
