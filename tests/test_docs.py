"""Every `python` example in the docs runs, and every link between the pages leads somewhere."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, python, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(examples(page)) + "\nprint('reached the end')")
    output = python("import runpy; runpy.run_path('page.py', run_name='__main__')", cwd=tmp_path)
    assert output.endswith("reached the end\n")


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for page in PAGES:
        prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", prose):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_the_reference_is_current():
    for page, make in runpy.run_path(ROOT / "scripts/reference.py")["PAGES"].items():
        assert (ROOT / "docs" / page).read_text() == make(), "run `make reference`"
