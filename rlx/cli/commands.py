"""From each command's flags to its Python function, and from the result to standard output."""

import os
from argparse import Namespace
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import rlx
from rlx.cli.arguments import POLICY_FLAGS, REWARD_FLAGS, SAMPLING_KEYS, with_name
from rlx.errors import InputError, RunError


def _train(flags: Namespace) -> None:
    from rlx.run import runtime

    runtime.prepare()  # Before the config file, which might touch a device.
    _print_once(_json(rlx.train(_config(flags), flags.workdir), indent=2))


def _sweep(flags: Namespace) -> None:
    from rlx.run import runtime

    runtime.prepare()
    from rlx.cli import shorthands
    from rlx.run.sweeps.command import run

    sweep = rlx.recipes.load_sweep(flags.config, **shorthands.of_recipe(flags))
    shorthands.pay(list(sweep.arms.values()), flags.reward)
    run(sweep, flags)


def _report(flags: Namespace) -> None:
    print(rlx.report(flags.folders, out=flags.out))


def _eval(flags: Namespace) -> None:
    from rlx.run import runtime

    runtime.prepare()
    from rlx.run.evaluation.results import default_folder
    from rlx.run.evaluation.reward import is_reward

    common = {
        **_of_the_rows(flags),
        "limit": flags.limit,
        "step": flags.step,
        "out": flags.out or default_folder(),
        "overrides": _overrides(flags),
    }
    of_a_policy, of_a_reward = _given(flags, POLICY_FLAGS), _given(flags, REWARD_FLAGS)
    file = None if of_a_policy else flags.file
    if of_a_reward or is_reward(flags.model, file, common["columns"]):
        for name in of_a_policy:
            flag = f"--{name.replace('_', '-')}"
            raise InputError(f"{flag} is for a policy, but {flags.model} is evaluated as a reward.")
        summary = rlx.evaluate_reward(flags.model, flags.file, **of_a_reward, **common)
    else:
        summary = rlx.evaluate(
            flags.model,
            flags.file,
            reward=flags.reward,
            search=flags.search or (),
            scorers=_scorers(flags.scorer or ()),
            **common,
        )
    _print_once(_json(summary, indent=2))


def _audit(flags: Namespace) -> int:
    found = rlx.audit(
        flags.reward,
        flags.file,
        policy=flags.policy,
        limit=flags.limit,
        skip=flags.skip,
        overrides=_overrides(flags),
        **_of_the_rows(flags),
    )
    text = found.pop("text")
    _print_once(_json(found, indent=2) if flags.json else text)
    return int(flags.strict and bool(found["findings"]))


def _score(flags: Namespace) -> None:
    from rlx.run.scoring.command import results

    for result in results(
        flags.reward,
        flags.file,
        timeout=flags.timeout,
        workers=flags.workers,
        **_of_the_rows(flags),
    ):
        print(_json(result), flush=True)


def _plan(flags: Namespace) -> int:
    found = rlx.plan(_config(flags), flags.topology, slices=flags.slices)
    print(found["text"])
    return 0 if found["fits"] else 1


def _export(flags: Namespace) -> None:
    os.environ["JAX_PLATFORMS"] = "cpu"  # A run may be holding this host's accelerators.
    print(
        rlx.export(flags.run, flags.out, step=flags.step, adapter=flags.adapter, dtype=flags.dtype)
    )


def _selftest(flags: Namespace) -> None:
    from rlx.run.selftest import selftest

    failed = []
    for check in selftest(flags.workdir):
        verdict = "ok" if check.passed else "FAILED"
        print(
            f"{check.name}: {verdict} (error {check.error:.2g}, limit {check.limit:g})", flush=True
        )
        if not check.passed:
            failed.append(check.name)
    if failed:
        raise RunError(f"The self-test failed: {', '.join(failed)}.")


def _list(flags: Namespace) -> None:
    from rlx import recipes, rewards

    sections = {
        kind: {name: found.summary for name, found in recipes.shipped(kind).items()}
        for kind in ("configs", "experiments")
    }
    sections["rewards"] = {
        n: (f.__doc__ or "").partition("\n")[0] for n, f in rewards.SHIPPED.items()
    }
    for title, entries in sections.items():
        print(f"{title.capitalize()}:{'' if entries else ' none'}")
        for name, summary in entries.items():
            print(f"  {name:<23} {summary}")


BY_NAME: dict[str, Callable[[Namespace], int | None]] = {
    "train": _train,
    "sweep": _sweep,
    "report": _report,
    "eval": _eval,
    "audit": _audit,
    "score": _score,
    "plan": _plan,
    "export": _export,
    "selftest": _selftest,
    "list": _list,
}


def _config(flags: Namespace) -> Any:
    from rlx import config, recipes
    from rlx.cli import shorthands

    loaded = recipes.load(flags.config, **shorthands.of_recipe(flags))
    shorthands.pay([loaded], flags.reward)
    config.override(loaded, flags.overrides)
    return loaded


def _given(flags: Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(flags, name)) is not None}


def _overrides(flags: Namespace) -> dict[str, str]:
    short = {SAMPLING_KEYS[name]: text for name, text in _given(flags, SAMPLING_KEYS).items()}
    return short | flags.overrides


def _of_the_rows(flags: Namespace) -> dict[str, Any]:
    return {
        "options": dict(flags.option),
        "columns": dict(flags.column),
        "template": flags.template,
    }


def _scorers(given: Sequence[str]) -> dict[str, str]:
    found = {}
    for text in given:
        name, reward = with_name(text)
        if (name := name or "scorer") in found:
            raise InputError(f"Two scorers are called {name!r}. Write --scorer NAME={reward}.")
        found[name] = reward
    return found


def _json(value: Any, indent: int | None = None) -> str:
    from rlx.storage import strict_json

    return strict_json.encode(value, indent=indent).decode().rstrip("\n")


def _print_once(text: str) -> None:
    """Of several hosts, only the first prints."""
    from rlx import hosts

    if hosts.is_leader():
        print(text, flush=True)
