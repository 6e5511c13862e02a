"""The manual against the code."""

import re
import shlex

import pytest
from click.testing import CliRunner

import trocar
from tests.programs import REPOSITORY
from trocar.cli import main
from trocar_spaces import load_space

PAGES = [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md"), *REPOSITORY.glob("infra/**/*.md")]


def text(name):
    return (REPOSITORY / "docs" / name).read_text()


def test_the_readme_lists_every_page():
    linked = set(re.findall(r"\(docs/([\w-]+\.md)\)", (REPOSITORY / "README.md").read_text()))
    assert linked == {page.name for page in REPOSITORY.glob("docs/*.md")}


def test_every_command_is_shown():
    manual = "".join(page.read_text() for page in REPOSITORY.glob("docs/*.md"))
    assert set(main.commands) <= set(re.findall(r"(?:^|`)trocar (\w+)", manual, re.MULTILINE))


def test_the_example_space_is_valid(tmp_path):
    (tmp_path / "space.yaml").write_text(
        re.findall(r"```yaml\n(.*?)```", text("spaces.md"), re.S)[0]
    )
    assert load_space(tmp_path / "space.yaml").trials == 40


def test_the_schema_lists_keys_with_their_defaults_and_meanings():
    output = CliRunner().invoke(main, ["schema", "segmentation"]).output
    lines = {" ".join(line.split()) for line in output.splitlines()}
    assert {
        "name Of the sweep. Left out, it is the file's name.",
        "budget.epochs=50 The full length of a trial.",
        "confirm.seeds=3 Fresh seeds for each.",
        "data.task=2 CaDIS: 8, 17 or 25 classes. [1|2|3]",
        'params.optimizer="adam" [adam|adamw|sgd]',
        "params.augmentation.flip=0.5 The chance of a horizontal flip.",
    } <= lines
    assert trocar.schema("reports")["params.captioner.cbs.decay"]["default"] == 0.9
    with pytest.raises(trocar.InputError, match="did you mean 'reports'"):
        trocar.schema("report")


def test_every_key_of_a_segmentation_space_has_a_meaning():
    keys = trocar.schema("segmentation")
    bare = {key for key, about in keys.items() if "default" in about and not about["meaning"]}
    # The line on brightness covers the last two.
    assert bare == {"data.root", "params.augmentation.contrast", "params.augmentation.saturation"}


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
