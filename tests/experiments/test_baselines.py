import pytest

import rlx
from rlx import recipes

NAMES = [n for n, found in recipes.shipped("experiments").items() if ".baselines." in found.module]


def test_all_are_found():
    assert len(NAMES) == 9


@pytest.mark.slow
@pytest.mark.parametrize("name", [*NAMES, "rejection_sampling"])
def test_it_improves_on_the_testbeds_starting_model(name, stage_dir, tmp_path):
    def train(config, folder):
        config.stage_dir = stage_dir
        return rlx.train(config, tmp_path / folder)

    config = recipes.load(name)
    for job in (config, *config.stages.values()):
        job.steps *= 1 if job.fixed_seed else 2  # So that one seed's gain is well above its noise.
    summary = train(config, "run")
    if not summary["steps"]:
        (start := recipes.load("tiny")).steps = 0
        summary["initial"] = train(start, "start")["initial"]
    assert 0.3 < summary["initial"]["accuracy"] < 0.7
    # Over 512 samples, the difference of two accuracies has a standard error of about 0.03.
    assert summary["final"]["accuracy"] > summary["initial"]["accuracy"] + 0.06
    assert summary["counts"].get("skipped_updates", 0) == 0
