import copy
import inspect
import json
from typing import Literal

import jax
import pytest

from rlx import chain, credit, recipes, use, weighted
from rlx.config import Component, differences, dump, override, parse
from rlx.errors import InputError
from rlx.jobs.base import parse_settings


def scale(x, by: float = 1, times: int = 2, how: Literal["up", "down"] = "up", label: str = ""):
    return x * by * times


def untyped(x, by=0.5, note=None):
    return x * by


def parsed(config, **overrides):
    override(config, overrides)
    return parse(dict[str, Component], config)


def test_defaults_are_filled_in_and_overrides_take_their_keys_types():
    members = parsed(chain(scale, untyped), **{"scale.by": "0.5", "scale.label": "007"})
    assert members["scale"].options == {"by": 0.5, "times": 2, "how": "up", "label": "007"}
    members = parsed(chain(untyped), **{"untyped.by": "2", "untyped.note": "[1, 2]"})
    assert repr(members["untyped"].options) == "{'by': 2.0, 'note': (1, 2)}"


def test_overrides_take_real_values_too(tmp_path):
    members = parsed(chain(scale, untyped), **{"scale.label": tmp_path, "untyped.note": [1, None]})
    assert members["scale"].options["label"] == str(tmp_path)
    assert members["untyped"].options["note"] == (1, None)
    with pytest.raises(InputError, match=r"config\.scale\.times cannot be 2\.5"):
        parsed(chain(scale), **{"scale.times": 2.5})

    config = weighted(a=use(scale, weight=3.0), b=use(scale, weight=4.0), c=scale)
    given = use(untyped, by=2.0)
    override(config, {"a.by": 7.0, "a": untyped, "b": given, "c": use(untyped, weight=5.0)})
    assert [(own.by, own.weight) for own in config.values()] == [(7, 3), (2, 4), (0.5, 5)]
    assert config.a.fn == given.fn and "weight" not in given


@pytest.mark.parametrize(
    ("key", "text", "message"),
    [
        ("scale.tims", "3", "Did you mean 'times'"),
        ("scal.by", "3", "Did you mean 'scale'"),
        ("scale.by.x", "3", "no keys under it"),
        ("scale.times", "2.5", "config.scale.times cannot be 2.5"),
        ("scale.times", "true", "no switch"),
        ("scale.by", "fast", "config.scale.by cannot be 'fast'"),
        ("scale.by", "NaN", "finite"),
        ("scale.how", "left", "'up' or 'down'"),
        ("scale", "json:laods", "Did you mean 'loads'"),
    ],
)
def test_a_bad_override_names_its_key(key, text, message):
    with pytest.raises(InputError, match=message):
        parsed(chain(scale), **{key: text})


def test_a_misspelt_key_in_a_config_file_is_refused_too():
    config = recipes.rl()
    config.sampling.temprature = 0.5
    with pytest.raises(InputError, match=r"sampling\.temprature.*'temperature'"):
        parse_settings(config)


def test_a_function_in_a_users_file_survives_json(tmp_path):
    (tmp_path / "my config.py").write_text(
        "from rlx import recipes, use, weighted\n"
        "def mine(completion, bonus=1.0): return bonus\n"
        "def get_config(bonus):\n"
        "    config = recipes.rl()\n"
        "    config.rewards = weighted(use(mine, bonus=float(bonus), weight=3))\n"
        "    return config\n"
    )
    _, settings = parse_settings(recipes.load(f"{tmp_path}/my config.py:2.5"))
    stored = json.loads(json.dumps(dump(settings)))
    assert stored["rewards"]["mine"]["fn"] == f"{tmp_path}/my config.py:mine"
    again = parse_settings(stored)[1]
    assert again == settings
    assert (again.rewards["mine"]("text"), again.rewards["mine"].weight) == (2.5, 3.0)


def test_a_function_without_a_name_is_refused():
    with pytest.raises(InputError, match="top level"):
        weighted(lambda completion: 1.0)


def test_the_order_of_a_chain_is_part_of_a_config():
    one, other = (
        dump({"c": parsed(chain(*order))}) for order in [(scale, untyped), (untyped, scale)]
    )
    assert differences(one, other) == {"c": (["scale", "untyped"], ["untyped", "scale"])}


def test_floats_are_traced_and_integers_are_static():
    traces = []

    @jax.jit
    def run(member):
        traces.append(member.options["times"])
        return member(1.0)

    options = [{"by": 1}, {"by": 3.0}, {"times": 5}]
    assert [run(parse(Component, use(scale, **o))) for o in options] == [2, 6, 5]
    assert traces == [2, 5]


@pytest.mark.parametrize("name", recipes.shipped("configs"))
def test_every_shipped_config_is_valid(name):
    parameters = inspect.signature(recipes.find(name).get_config).parameters.values()
    needs_file = any(parameter.default is parameter.empty for parameter in parameters)
    parse_settings(recipes.load(f"{name}:data" if needs_file else name))[1].check()


def described(x, how=None):
    return x * how["by"] if how["mode"] == "scale" else x


def test_a_mapping_may_mix_text_and_floats_under_jit():
    member = parse(Component, use(described, how={"mode": "scale", "by": 3.0}))
    assert jax.jit(lambda member: member(2.0))(member) == 6


def test_options_outlast_replacing_their_function():
    members = parsed(chain(scale), **{"scale.by": "4", "scale": f"{__name__}:untyped"})
    assert (members["scale"].fn, members["scale"](1)) == (untyped, 4)


def labelled(x, label: str | None = "old", name: str = "old"):
    return x


@pytest.mark.parametrize("nothing", ["None", "null"])
def test_none_clears_an_optional_key_that_holds_text(nothing):
    members = parsed(chain(labelled), **{"labelled.label": nothing, "labelled.name": nothing})
    assert members["labelled"].options == {"label": None, "name": nothing}


def test_stop_strings_as_people_type_them():
    def stops(text):
        override(config := recipes.rl(), {"sampling.stop": text})
        return parse_settings(config)[1].sampling.stop

    assert (stops("None"), stops("</a>"), stops(r'["\n", "7"]')) == ((), ("</a>",), ("\n", "7"))
    with pytest.raises(InputError, match="JSON list"):
        stops(r"\n")


def own_weight(completion, weight=0.5):
    return weight


@pytest.mark.parametrize(
    ("rewards", "message"),
    [(use(untyped), "weighted"), (untyped, "weighted"), (weighted(own_weight), "Rename")],
)
def test_rewards_that_would_be_misread_are_refused(rewards, message):
    config = recipes.rl()
    config.rewards = rewards
    with pytest.raises(InputError, match=message):
        parse_settings(config)


def test_a_copy_keeps_the_order_of_a_chain():
    config = recipes.rl()
    config.credit = chain(credit.standardize, credit.combine)
    assert list(copy.deepcopy(config).credit) == ["standardize", "combine"]
