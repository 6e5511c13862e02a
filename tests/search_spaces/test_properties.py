"""Seeded property tests of the space parser."""

import random

from hypothesis import given, settings
from hypothesis import strategies as st

from trocar_spaces.keywords import CHOICES, RANGES
from trocar_spaces.matching import locate
from trocar_spaces.syntax import dump_yaml, parse_yaml
from trocar_spaces.tree import (
    Range,
    combinations,
    count,
    dimensions,
    parse_params,
    sample,
    to_params,
)
from trocar_trainables import InputError

seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)

numbers = st.one_of(st.integers(-5, 5), st.floats(-1e9, 1e9))
scalars = st.one_of(st.none(), st.booleans(), numbers, st.text(max_size=5))
keys = st.sampled_from(["a", "b", "name", "variant", "step", *RANGES, *CHOICES])
anything = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=12,
)


def bounds(values):
    return st.lists(values, min_size=2, max_size=2, unique=True).map(sorted)


def conditional(inner):
    options = st.lists(inner, min_size=1, max_size=3)
    return options.map(
        lambda found: {"choice": [{"name": f"n{i}", "a": a} for i, a in enumerate(found)]}
    )


valid = st.recursive(
    st.one_of(
        st.integers(0, 3),
        st.fixed_dictionaries({"uniform": bounds(st.floats(-1e6, 1e6))}),
        st.fixed_dictionaries({"loguniform": bounds(st.floats(1e-9, 1e3))}),
        st.fixed_dictionaries({"int": bounds(st.integers(-2, 2))}),
        st.fixed_dictionaries({"logint": bounds(st.integers(1, 9))}),
        st.fixed_dictionaries({"uniform": st.just([-0.3, 0.4]), "step": st.floats(0.1, 0.7)}),
        st.fixed_dictionaries({"loguniform": st.just([0.1, 2]), "step": st.floats(0.1, 1)}),
        st.fixed_dictionaries(
            {"choice": st.lists(st.sampled_from("pqr"), min_size=1, unique=True)}
        ),
    ),
    lambda inner: conditional(inner) | st.fixed_dictionaries({"a": inner, "b": inner}),
    max_leaves=5,
)


@seeded
@given(st.dictionaries(keys, anything, max_size=3))
def test_any_document_is_a_tree_or_a_clear_error(params):
    try:
        tree = parse_params(params)
    except InputError as error:
        problems = error.problems
    else:
        problems = ()
        assert isinstance(to_params(tree, sample(tree, random.Random(0))), dict)
    assert all(problem.startswith("params") for problem in problems)


@seeded
@given(st.text("ab:{}[],&*!|>-?#'\"\\ \n\t1e.<%", max_size=30))
def test_any_text_is_a_document_or_a_clear_error(text):
    try:
        document = parse_yaml(text, "the file")
    except InputError as error:
        message = str(error)
    else:
        message = "the file"
        assert parse_yaml(dump_yaml(document), "the copy") == document
    assert message.startswith("the file")


@seeded
@given(valid, st.integers())
def test_samples_are_in_range_and_can_be_found_again(value, seed):
    tree = parse_params(parse_yaml(dump_yaml({"x": value}), "the file"))
    choices = sample(tree, random.Random(seed))
    for node, conditions in dimensions(tree):
        assert (node.name in choices) == (conditions.items() <= choices.items())
        if isinstance(node, Range) and node.name in choices:
            assert node.holds(choices[node.name])
    assert locate(tree, to_params(tree, choices)) == choices


@seeded
@given(valid)
def test_a_finite_space_has_as_many_combinations_as_it_counts(value):
    tree = parse_params({"x": value})
    if count(tree) < 500:
        assert len({frozenset(choices.items()) for choices in combinations(tree)}) == count(tree)
