"""The manual against the code."""

import re
import shlex

import pytest

from tests.programs import REPOSITORY
from trocar.cli import main
from trocar_spaces import Space
from trocar_spaces.space import Budget, Confirm, Resources, Search

PAGES = [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md"), *REPOSITORY.glob("infra/**/*.md")]


def text(name):
    return (REPOSITORY / "docs" / name).read_text()


def test_every_key_of_a_space_is_described():
    sections = {"budget": Budget, "resources": Resources, "confirm": Confirm}
    keys = {key for key in Space.model_fields if key not in sections}
    keys |= {f"{name}.{key}" for name, model in sections.items() for key in model.model_fields}
    table = text("spaces.md").split("## Keys")[1].split("##")[0]
    assert set(re.findall(r"^\| `([\w.]+)`", table, re.MULTILINE)) == keys
    for key, default in re.findall(r"^\| `(\w+\.\w+)` \| `(\w+)`", table, re.MULTILINE):
        section, field = key.split(".")
        assert default == str(sections[section].model_fields[field].default).replace("None", "null")
    assert all(re.search(rf"`(search\.)?{key}\b", text("search.md")) for key in Search.model_fields)


def test_every_command_is_listed():
    assert all(f"`trocar {name}" in text("sweeps.md") for name in main.commands)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_links_resolve_and_options_exist(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}
    scripts = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL))
    for line in re.findall(r"^ *trocar (.*)", scripts.replace("\\\n", ""), re.MULTILINE):
        name, *words = shlex.split(line, comments=True)
        known = {option for param in main.commands[name].params for option in param.opts}
        assert {word for word in words if word.startswith("--")} <= known
