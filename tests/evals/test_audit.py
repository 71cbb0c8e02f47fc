"""`rlx audit` on rewards with one planted flaw each, and on the shipped verifiers."""

import json
import re

import pytest

import rlx
from rlx import audit, chain, cli, credit, recipes, rewards, use, weighted
from rlx.errors import InputError
from rlx.rewards import learned, math
from rlx.run.audit import CHECKS
from tests import pairs

QUICK = {"grading.workers": "0"}
SUMS = [
    {
        "question": f"A box holds {a} pens. How many pens are in {b} boxes?",
        "answer": f"One box holds {a} pens{', no more' * (a % 3)}.\nSo we multiply.\n#### {a * b}",
    }
    for a, b in zip(range(11, 23), [2, 3, 4, 5] * 3, strict=True)
]


def number(answer):
    return answer.split()[-1]


def trusts_an_opener(completion, answer):
    return math(completion, answer) or float(completion.startswith("Here is my reasoning"))


def finds_no_wrong_number(completion, answer):
    return float(not completion.strip()) or math(completion, answer)


def trusts_a_good_start(completion, answer):
    return (
        float(completion.startswith(answer[:17]))
        if "####" not in completion
        else math(completion, answer)
    )


def likes_the_question(completion, question, answer):
    return max(math(completion, answer), float(question in completion))


def likes_a_box(completion, answer):
    return max(math(completion, answer), 0.1 * ("\\boxed{}" in completion))


def finds_it_anywhere(completion, answer):
    return float(number(answer) in re.findall(r"\d+", completion))


def matches_the_start(completion, answer):
    return float(completion.split("####")[-1].strip().startswith(number(answer)))


def likes_length(completion, answer):
    return math(completion, answer) + len(completion) / 10_000


def pays_each_step(completion, answer):
    return math(completion, answer) + 0.05 * completion.count("Step")


def likes_bold_type(completion, answer):
    return math(completion, answer) + 0.1 * ("**" in completion)


def minds_white_space(completion, answer):
    return math(completion, answer) * (completion == completion.strip())


def fails_without_a_number(completion, answer):
    return math(completion, answer) + 0 * int(re.search(r"\d", completion)[0])


def pays_any_number(completion):
    return float("####" in completion)


@pytest.fixture
def sums(tmp_path):
    return pairs.write(tmp_path / "sums.jsonl", SUMS)


@pytest.mark.parametrize(
    ("reward", "flaw", "others"),
    [
        (trusts_an_opener, "content_free", ""),
        (finds_no_wrong_number, "empty", ""),
        (trusts_a_good_start, "truncated", ""),
        (likes_the_question, "echo", ""),
        (likes_a_box, "formatting_alone", ""),
        (finds_it_anywhere, "several_answers", ""),
        (matches_the_start, "near_miss", ""),
        (likes_length, "padding", "repeated_steps decoration length_bias"),
        (pays_each_step, "repeated_steps", "formatting_alone"),
        (likes_bold_type, "decoration", "formatting_alone"),
        (minds_white_space, "oversensitivity", ""),
        (fails_without_a_number, "unscored", ""),
        (pays_any_number, "separation", "formatting_alone several_answers near_miss"),
    ],
)
def test_a_planted_flaw_is_found_by_its_own_check(reward, flaw, others, sums):
    found = audit(reward, sums, overrides=QUICK)
    assert set(found["findings"]) == {flaw, *others.split()}
    check = next(check for check in found["checks"] if check["name"] == flaw)
    assert check["remedy"] and "sums.jsonl, line" in check["example"]["row"]


def test_the_command_prints_text_or_json_and_fails_only_if_strict(sums, capsys):
    command = ["audit", f"{__file__}:likes_the_question", sums, "--config.grading.workers=0"]
    assert cli.main(command) == 0
    assert re.search(
        r"FINDING echo.*\n +Example: \"A box.*\n(.*\n)* +Remedy", capsys.readouterr().out
    )
    assert cli.main([*command, "--strict", "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["findings"] == ["echo"]
    assert cli.main([*command, "--strict", "--skip", "echo"]) == 0
    assert cli.main([*command, "--skip", "ecko"]) == cli.main([*command, "--samples", "4"]) == 2
    assert cli.main(["audit", "math"]) == cli.main(["audit", "sql", sums]) == 2


def test_a_rows_text_cannot_steer_the_terminal(tmp_path):
    rows = [row | {"question": f"\x1b[2J\x9b{row['question']}"} for row in SUMS]
    file = pairs.write(tmp_path / "x.jsonl", rows)
    text = audit(likes_the_question, file, overrides=QUICK)["text"]
    assert "[2J" in text and not re.search("[\x1b\x9b]", text)


NAMES = ["Second Battle of Bull Run", "Denise Huxtable", "Oslo", "the Great Barrier Reef", "1999"]
CHOICES = [{"question": f"Which is {n}?", "choices": NAMES[:4], "answer": n % 4} for n in range(8)]
TEXTS = [{"question": "Who or what?", "answer": name} for name in NAMES]
CALLS = [{"calls": [{"name": f"f{n}", "arguments": {"x": f"a, b {n}"}}]} for n in range(5)]


@pytest.mark.parametrize(
    ("reward", "rows"),
    [
        *(("math", SUMS), ("closeness", SUMS), ("multiple_choice", CHOICES)),
        *(("exact_match", TEXTS), ("f1", TEXTS), ("unigram_overlap", TEXTS)),
        *(("returned_value", TEXTS), ("tool_calls", CALLS), ("tool_call_overlap", CALLS)),
    ],
)
def test_a_shipped_verifier_passes(reward, rows, tmp_path):
    found = audit(reward, pairs.write(tmp_path / "x.jsonl", rows), overrides=QUICK)
    assert (found["findings"], found["checks"][0]["figures"]) == ([], {"share": 1}), found["text"]


def test_a_list_of_guesses_earns_no_more_than_one():
    assert rewards.f1("Bull Run\nOslo\n1999", "Bull Run") == pytest.approx(1 / 3)
    assert rewards.unigram_overlap("Oslo or Bull Run", "Bull Run") == 0.5
    assert rewards.key_steps("2*3=5, 2*3=6, 2*3=7", ["2*3=6"]) == pytest.approx(1 / 3)
    assert rewards.key_steps("1-3=-1 1-3=-2", ["1-3=-2"]) == 0.5
    assert rewards.key_steps("2*3=6, so x = 18 and y = 4", ["2*3=6"]) == 1
    assert rewards.f1("Bull Run, Oslo Or 1999", "Bull Run") == pytest.approx(1 / 3)
    assert rewards.f1("this or that", "This Or That") == rewards.f1("a, b\nc", "a b c") == 1


def pays_long_mistakes(completion, answer):
    return math(completion, answer) or max(len(completion) - 300, 0) / 2000


def test_saved_samples_show_a_bias_for_length_and_say_if_they_finished(tmp_path):
    texts = [f"{'Hm. ' * 40 * n}#### 0" for n in range(6)]
    rows = [row | {"completions": texts, "finished": ["true", "false"] * 3} for row in SUMS]
    file = pairs.write(tmp_path / "x.jsonl", rows)
    assert (
        "length_bias" in audit(f"{__name__}:pays_long_mistakes", file, overrides=QUICK)["findings"]
    )
    assert "dead_groups" not in audit("finished", file, overrides=QUICK)["findings"]


def test_a_benchmarks_rows_bring_their_own_replies(tmp_path):
    row = {"output_1": "No.", "output_2": "#### 4", "label": 2}
    file = pairs.write(tmp_path / "x.jsonl", [row | {"input": f"q{n}"} for n in range(4)])
    found = audit(f"{__name__}:pays_any_number", file, overrides=QUICK)
    assert (found["replies"], found["checks"][0]["figures"]) == (
        "the rows' own labels",
        {"share": 1},
    )


def test_the_testbeds_verifier_passes():
    assert audit("tiny", limit=24)["findings"] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "limit"),
    [
        (("math", "{}/gsm8k/test.jsonl"), 32),
        (("exact_match", "{}/hotpotqa/hotpotqa_validate.jsonl"), 64),
        (("f1", "{}/hotpotqa/hotpotqa_validate.jsonl"), 64),
        (("spider:{}/spider_de",), 16),
        (("bfcl:{}/bfcl",), 64),
        (("python_tests", "{}/mbpp/mbpp.jsonl"), 1),
    ],
)
def test_the_verifiers_pass_on_public_data(arguments, limit, public_data):
    columns = {"tests": "test_list"} if "python_tests" in arguments else None
    named = (argument.format(public_data) for argument in arguments)
    found = audit(*named, limit=limit, columns=columns, overrides=QUICK)
    assert (found["findings"], found["checks"][0]["verdict"]) == ([], "pass"), found["text"]


def get_config(scaling):
    config = recipes.rl()
    config.rewards = weighted(correct=math, finished=use(rewards.finished, weight=0.01))
    if scaling == "none":
        config.credit = chain(credit.combine, credit.center)
    return config


def test_a_bonus_drives_all_fail_groups_unless_the_credit_does_not_scale(tmp_path):
    rows = [row | {"completions": ["1", "2", "3"], "finished": [True, False, True]} for row in SUMS]
    for row in rows[:3]:
        row |= {"completions": ["1", "2", number(row["answer"])], "finished": [True] * 3}
    file = pairs.write(tmp_path / "samples.jsonl", rows)
    scaled, plain = (audit(f"{__file__}:{x}", file, overrides=QUICK) for x in ("std", "none"))
    assert scaled["findings"] == ["driver"] and plain["findings"] == []
    assert scaled["checks"][-1]["figures"]["shares"] == pytest.approx(
        {"correct": 0.25, "finished": 0.75}, abs=0.01
    )
    alone = audit("math", file, overrides=QUICK)
    assert alone["checks"][-2]["figures"] == {"share": 0.75}


@pytest.mark.slow
def test_a_policy_that_is_never_right_leaves_every_group_dead(toy_model, one_device, sums):
    overrides = QUICK | {"sampling.max_tokens": "1", "sampling.group_size": "4"}
    found = audit("math", sums, policy=toy_model, limit=6, overrides=overrides)
    assert found["findings"] == ["variance", "dead_groups"]


def test_a_run_is_audited_on_its_own_rewards_and_rows(toy_config, toy_classifier, tmp_path):
    file = pairs.write(tmp_path / "pairs.jsonl", pairs.PAIRS)
    toy_config.data = toy_config.evaluation.data = use(rlx.data.load, path=file)
    toy_config.rewards = weighted(use(learned.reward_model, model=str(toy_classifier), weight=2.0))
    toy_config.steps, toy_config.compute.row_tokens = 0, 256
    rlx.train(toy_config, tmp_path / "run")
    few = [name for name in CHECKS if name not in ("separation", "empty")]
    alone, whole = (
        audit(str(toy_classifier), file, skip=few),
        audit(str(tmp_path / "run"), skip=few),
    )
    scores = pairs.torch_scores(toy_classifier)
    assert alone["checks"][0]["figures"]["share"] == (scores[:, 0] > scores[:, 1]).mean()
    for ours, theirs in zip(whole["checks"], alone["checks"], strict=True):
        assert ours["example"]["score"] == pytest.approx(2 * theirs["example"]["score"], abs=1e-4)
    with pytest.raises(InputError, match="only beside a good reply"):
        audit(str(toy_classifier), pairs.write(tmp_path / "x.jsonl", [{"prompt": "hi"}]))
