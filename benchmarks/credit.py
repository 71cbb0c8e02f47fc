"""How the time and memory of a credit chain grow with the tokens, up to 1,024 x 16 x 2,048.

    python benchmarks/credit.py

Memory is the compiler's count: the inputs, the outputs and the temporaries.
"""

import time
from typing import Any

import jax
import numpy as np
from rlx.experiments.advantages import lens

from rlx import chain, credit, use
from rlx.config import Component, parse
from rlx.types import Channel, Rollouts, Scores

GROUP, STEP_TOKENS = 16, 32
# Each axis on its own: prompts and then tokens double, up to the full size.
SIZES = [
    (128, 2048),
    (256, 2048),
    (512, 2048),
    (1024, 256),
    (1024, 512),
    (1024, 1024),
    (1024, 2048),
]
CHAIN = chain(
    credit.relative_brevity,
    lens.confidence_penalty,
    use(credit.adaptive_length_penalty, accuracy=0.5),
    use(credit.ranks, channels=["correct"]),
    use(credit.by_step, channels=["dense"], how="mean"),
    credit.standardize,
    use(credit.on_steps, tokens="last"),
    credit.on_last_token,
    credit.combine,
    use(credit.return_to_go, discount=0.99),
    credit.whiten,
    credit.difficulty_weighted,
)


def batch(prompts: int, tokens: int) -> tuple[Scores, Rollouts]:
    rng, each = np.random.default_rng(0), (prompts, GROUP)
    lengths = rng.integers(1, tokens + 1, each, np.int32)
    marks, scored = np.float32(rng.random(each) < 0.5), np.ones(each, bool)
    rollouts = Rollouts.blank(prompts, 1, GROUP, tokens).replace(
        lengths=lengths,
        mask=np.arange(tokens) < lengths[..., None],
        logprobs=-rng.random((*each, tokens), np.float32),
        steps=np.broadcast_to(np.arange(tokens, dtype=np.int32) // STEP_TOKENS, (*each, tokens)),
        marks=marks,
    )
    values: dict[str, Any] = {"correct": marks, "dense": rng.random((*each, tokens), np.float32)}
    return jax.device_put(({name: Channel(x, scored) for name, x in values.items()}, rollouts))  # type: ignore[arg-type]


def main() -> None:
    members = tuple(parse(dict[str, Component], CHAIN).values())
    print(
        "| Prompts | Tokens | Seconds | MiB | ns a token | Bytes a token |",
        "|--:" * 6 + "|",
        sep="\n",
    )
    for prompts, tokens in SIZES:
        arguments = (members, *batch(prompts, tokens), credit.start(members))
        run, times = jax.jit(credit.run), []
        for _ in range(4):  # The first call compiles.
            began = time.perf_counter()
            jax.block_until_ready(run(*arguments))
            times.append(time.perf_counter() - began)
        used: Any = run.lower(*arguments).compile().memory_analysis()
        memory = used.argument_size_in_bytes + used.output_size_in_bytes + used.temp_size_in_bytes
        seconds, count = np.median(times[1:]), prompts * GROUP * tokens
        print(
            f"| {prompts:,} | {tokens:,} | {seconds:.2f} | {memory / 2**20:,.0f} | "
            f"{seconds / count * 1e9:.0f} | {memory / count:.1f} |"
        )


if __name__ == "__main__":
    main()
