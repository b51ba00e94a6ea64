import re

import pytest

import jaxhmm as jh
from jaxhmm.analysis.model_file import read_model
from jaxhmm.study.design import load_design
from tests.manual import DOCS, run_examples

PAGES = [*sorted(DOCS.glob("*.md")), DOCS.parent / "README.md"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [x for x in PAGES if "```python" in x.read_text()], ids=lambda x: x.name
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_examples(page)["jh"] is jh


def test_the_example_files_load(tmp_path):
    for page in ("studies.md", "fitting.md"):
        text = re.search(r"```toml\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[1]
        (tmp_path / page).write_text(text)
    assert len(load_design(tmp_path / "studies.md").scenarios) == 8
    assert read_model(tmp_path / "fitting.md").outcomes[0].categories == ("away", "at")


def test_every_public_name_is_listed_and_every_link_leads_somewhere():
    listed = set(re.findall(r"`(\w+)`", (DOCS / "api.md").read_text()))
    assert set(jh.__all__) <= listed
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
            assert anchor in [
                re.sub(r"[^\w-]", "", x.lower().replace(" ", "-")) for x in headings
            ], (page.name, anchor)
