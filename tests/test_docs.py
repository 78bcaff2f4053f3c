"""The manual's `sh` and `python` examples run, on the data that the README generates."""

import re
import shlex

import folkrec
import pandas as pd
import pytest
from folkrec.cli import execute
from folkrec.methods import registry
from folkrec.tensor.options import TagSettings
from support import ROOT, fashions

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


RELEASED = ROOT / "tests/fixtures/manual-0.1.md"  # the examples of the first release's manual


@pytest.mark.parametrize("pages", [PAGES, [RELEASED]], ids=["today", "0.1"])
def test_the_examples_run(tmp_path, monkeypatch, pages):
    monkeypatch.chdir(tmp_path)
    for page in pages:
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
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[,:]", "", own).lower().replace(" ", "-") for own in headings]  # as on GitHub


def test_every_method_and_setting_is_documented():
    page = (ROOT / "docs/methods.md").read_text()
    names = [*registry.REGISTRY, *registry.FROM_IMPLICIT, *registry.TAG_METHODS]
    keys = [key for section in (*registry.sections(()), TagSettings) for key in section.defaults()]
    assert not [name for name in (*names, *keys) if f"`{name}`" not in page]


def test_the_docs_describe_every_array(store, generated, generated_with_times, tmp_path):
    """A row names its first array in full, and those beside it by their last part."""
    documented = set()
    for cell, meaning in re.findall(
        r"^\| (`.*?`) \| (.*)", (ROOT / "docs/store.md").read_text().split("## Commits")[0], re.M
    ):
        first, *others = re.findall("`(.*?)`", cell)
        for path in (first, *(name if "/" in name else f"{first.rpartition('/')[0]}/{name}" for name in others)):
            parts = ("/indptr", "/indices", "/values") if meaning.startswith("CSR") else ("",)
            documented |= {path + part for part in parts if "/" in path}
    (names := tmp_path / "names.csv").write_text("id,name\njazz,Jazz\n")
    options = {
        "method": ["blend", "itemknn"],
        "item_tags": pd.DataFrame({"item": ["new"], "tag": ["jazz"]}),
        "tag_aliases": pd.DataFrame({"spelling": ["jas"], "tag": ["jazz"]}),
        "set": {"tags.clusters": 20, "itemknn.half_life": 1},
    }
    folkrec.run(generated_with_times, tmp_path / "named", item_names=names, tag_names=names, quiet=True, **options)
    folkrec.evaluate(generated, tmp_path / "tried", task="tags", method="mix", repeats=1, quiet=True)
    rated = pd.read_csv(generated_with_times).assign(rating=lambda rows: 1 + rows.index % 5, plays=1)
    folkrec.evaluate(rated, tmp_path / "timed", weight_column="plays", windows=1, quiet=True)
    folkrec.run(fashions(), tmp_path / "fashions", method="popular", quiet=True)
    stores = ("named", "tried/split-1", "timed", "timed/window-1", "fashions")
    alike = {
        "^(hosvd|cp)/": "hooi/",
        "^probs/": "diffusion/",
        "^rp3beta/": "itemknn/",
        "(?<=^recommendations/)[^/]+": "METHOD",
        "[0-9a-f]{16,24}": "KEY",
    }
    stored = {path for own in (store, *(tmp_path / name for name in stores)) for path in folkrec.inspect(own)["arrays"]}
    for pattern, general in alike.items():
        stored = {re.sub(pattern, general, path) for path in stored}
    assert stored == documented
