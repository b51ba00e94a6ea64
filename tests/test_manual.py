import re

import pytest

from jaxhmm.study.design import load_design
from tests.manual import DOCS, run_examples


@pytest.mark.parametrize(
    ("page", "result"),
    [
        ("../README.md", "posterior"),
        ("models.md", "slope"),
        ("families.md", "posterior"),
        ("gibbs.md", "posterior"),
        ("point-fits.md", "draw"),
    ],
)
def test_the_examples_run(page, result):
    assert result in run_examples(page)


def test_the_example_design_loads(tmp_path):
    text = re.search(r"```toml\n(.*?)```", (DOCS / "studies.md").read_text(), re.DOTALL)[1]
    (tmp_path / "example.toml").write_text(text)
    assert len(load_design(tmp_path / "example.toml").scenarios) == 8
