"""The manual's `sh` and `python` examples run, on the data that the README generates."""

import re
import shlex

import pytest
from folkrec import methods
from folkrec.cli import execute
from folkrec.core.settings import Settings
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for page in PAGES:
        names = {}
        for language, code in re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.M | re.S):
            if language == "python":
                exec(code, names)
            for program, *arguments in (shlex.split(line, True) for line in code.splitlines() if language == "sh"):
                assert program == "folkrec" and execute(arguments) == 0, (page.name, arguments)
    assert (tmp_path / "report.html").exists() and (tmp_path / "part.zarr").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            assert anchor in [h.lower().replace(" ", "-") for h in re.findall(r"^#+ (.*)", target.read_text(), re.M)]


def test_every_setting_is_documented(method):
    page = (ROOT / "docs/methods.md").read_text()
    assert f"`{method}`" in page
    assert all(f"`{key}`" in page for key in methods.load(method)(Settings()).options.flat())
