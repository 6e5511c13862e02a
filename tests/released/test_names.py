"""Each name that ef785c4's manual or examples show works, and no module only forwards it."""

import ast
import inspect
import pkgutil

import pytest

from tests.programs import REPOSITORY

COMMANDS = """check clean delete evaluate export follow init list predict promote report rollback
schema spaces status stop submit sweep sync train ui"""
NAMES = [
    *(f"trocar:{name}" for name in f"{COMMANDS} InputError Interrupted RunError".split()),
    "trocar.search:simulate",
    "trocar.search.study:RankGPSampler",
    "trocar.store.status:Status",
    *(
        f"trocar_trainables:{name}"
        for name in ("Context", "DataSummary", "DiskUse", "Evaluation", "InputError", "Table")
    ),
    "trocar_trainables.common.snapshots:snapshot",
    "trocar_trainables.exports:ModelInfo",
    "trocar_trainables.exports:load_predictor",
    "trocar_trainables.reports:score_captions",
    "trocar_trainables.stages:stage",
]


@pytest.mark.parametrize("name", NAMES)
def test_a_released_name_is_defined_in_its_module_or_its_package(name):
    home = inspect.getmodule(pkgutil.resolve_name(name)).__name__
    assert home.startswith(name.partition(":")[0])


def test_no_module_holds_only_imports():
    for folder in ("launch", "search_spaces", "trainables"):
        for file in (REPOSITORY / folder).rglob("[!_]*.py"):
            body = ast.parse(file.read_bytes()).body
            assert not all(isinstance(n, ast.Expr | ast.Import | ast.ImportFrom) for n in body), (
                file
            )
