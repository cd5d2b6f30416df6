"""The docs say what the code does."""

import re

import pytest

from checkrein.config.load import Flags, load
from tests.docs.reference import PAGE, reference
from tests.support.proxy import checkrein

ROOT = PAGE.parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(PAGE.parent.glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def test_the_reference_is_current():
    assert PAGE.read_text() == reference(), "run ./dev docs"


def test_the_readme_shows_what_the_demo_prints(tmp_path):
    assert blocks(PAGES[0], "console")[0] == "$ checkrein demo\n" + checkrein(tmp_path, "demo").stdout
    assert not list(tmp_path.iterdir())


def test_the_examples_of_policies_run():
    names = {}
    for code in blocks(ROOT / "docs" / "writing-policies.md", "python"):
        exec(code, names)
    tests = [test for name, test in names.items() if name.startswith("test_")]
    assert tests
    for test in tests:
        test()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_configuration_is_valid_and_every_link_leads_somewhere(page, tmp_path, monkeypatch):
    (tmp_path / "my_rules.py").write_text(blocks(ROOT / "docs" / "writing-policies.md", "python")[0])
    # A block that begins with a dash is a piece of a Kubernetes manifest.
    for text in (text for text in blocks(page, "yaml") if not text.startswith("-")):
        for name in re.findall(r"\$\{(\w+)\}", text):
            monkeypatch.setenv(name, f"http://127.0.0.1:1/{name}" if name.endswith("URL") else f"value-of-{name}")
        (tmp_path / "checkrein.yaml").write_text(text)
        load(Flags(config=tmp_path / "checkrein.yaml"))
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
