import re

import pytest
import typer

import jaxhmm as jh
from jaxhmm.analysis.model_file import read_model
from jaxhmm.cli import app
from jaxhmm.cli.fit_command import EXAMPLES
from jaxhmm.study.design import load_design
from tests.manual import DOCS, blocks_of, commands_in, run_examples, run_python

PAGES = [x for x in sorted(DOCS.rglob("*.md")) if x.parent.name != "generated"]
PAGES.append(DOCS.parent / "README.md")


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [x for x in PAGES if "```python" in x.read_text()], ids=lambda x: x.name
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_examples(page)["jh"] is jh


@pytest.mark.parametrize("line", ["1 + 1  # 3", "[0.31, 2]  # about [0.2, 2]", "1 > 2  # True"])
def test_a_wrong_stated_result_is_caught(line):
    with pytest.raises(AssertionError):
        run_python(line, {})


def test_every_command_has_only_options_that_exist():
    blocks = [text for page in PAGES for language, text in blocks_of(page) if language == "sh"]
    commands = [x for block in [*blocks, EXAMPLES] for x in commands_in(block)]
    assert len(commands) > 30
    for arguments in commands:
        command = typer.main.get_command(app)
        for word in arguments[:2]:
            command = getattr(command, "commands", {}).get(word, command)
        known = {name for option in command.params for name in option.opts}
        assert {x for x in arguments if x.startswith("--")} <= known, arguments


def test_the_example_files_load(tmp_path):
    for page in ("studies.md", "fitting.md"):
        text = re.search(r"```toml\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[1]
        (tmp_path / page).write_text(text)
    assert len(load_design(tmp_path / "studies.md").scenarios) == 8
    assert read_model(tmp_path / "fitting.md").outcomes[0].categories == ("away", "at")


def test_every_public_name_is_listed_and_every_link_leads_somewhere():
    listed = set(re.findall(r"^   (\w+)$", (DOCS / "api.md").read_text(), re.M))
    assert set(jh.__all__) <= listed
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
            assert anchor in [
                re.sub(r"[^\w-]", "", x.lower().replace(" ", "-")) for x in headings
            ], (page.name, anchor)
