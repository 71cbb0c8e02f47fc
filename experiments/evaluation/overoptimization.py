"""Scaling laws for over-optimisation: gold follows d (a - b d) in best-of-N (arXiv:2210.10760).

Here d is the root of the KL. Both arms fit the gain in gold up to n = 8, and predict it at 16 and
32. The claim is a smaller `error` for the law than for a straight line. The metrics `best_of/...`
have the curve, and the law that fits all of it. For RL's law, set `steps` and `evaluate_every`, and
see the summary's `law`.

Stand-ins: the proxy learns from 60 batches of pairs with a fifth of them flipped, and a script is
the gold. With a file, a further reward model is. Proxies of other sizes are left out.
"""

from typing import Literal

import numpy as np
from ml_collections import ConfigDict
from rlx.configs._toys import is_tiny
from rlx.experiments._learned import flawed_rlhf
from rlx.experiments._scorers import run_for

from rlx import Sweep, chain, use
from rlx.evals import measures
from rlx.evals.overoptimization import Law, best_of_n_curve

Form = Literal["line", "law"]
SEEN, UNSEEN = (1, 2, 4, 8), (16, 32)


def extrapolation(evaluated: measures.Evaluated, form: Form) -> dict[str, float]:
    scores = (evaluated.graded.totals, evaluated.scores("quality"))
    curve = best_of_n_curve(*scores, SEEN + UNSEEN)["curve"]
    kl, gain = np.array([(point["kl"], point["gold"] - curve[0]["gold"]) for point in curve]).T
    seen, d = slice(len(SEEN)), np.sqrt(kl)
    line = Law("best_of_n", d[seen] @ gain[seen] / kl[seen].sum(), 0.0)
    law = line if form == "line" else Law.fit("best_of_n", kl[seen], gain[seen])
    return {"error": float(np.abs(law(kl) - gain)[len(SEEN) :].mean()) if law else np.nan}


def get_config(base: str = "rlhf", form: Form = "law") -> ConfigDict:
    config = flawed_rlhf(base)
    if is_tiny(config):
        run_for(config.stages.rm, 60)
    config.steps, config.gold, config.evaluation.samples = 0, "reward/quality", max(UNSEEN)
    config.evaluation.measures = chain(
        use(extrapolation, form=form),
        use(measures.against_gold, gold="quality"),
        measures.reference_kl,
    )
    return config


def get_sweep(base: str = "rlhf") -> Sweep:
    return Sweep(
        {"line": get_config(base, "line"), "law": get_config(base)}, "error", "min", seeds=6
    )
