"""Another release of folkrec neither misreads a store's results nor costs its user any."""

import sys

import folkrec
import pytest
from folkrec import InputError
from folkrec.methods.diffusion.method import Probs
from folkrec.tensor.options import DataOptions
from pydantic import create_model
from support import at_step, files_in, interrupt, random_rows, run


@pytest.fixture
def newer_probs(tmp_path, monkeypatch):
    """A store, and then a release in which one of its two methods has changed."""
    store = run(tmp_path, random_rows(0), method=["probs", "popular"])
    folkrec.evaluate(tmp_path / "store.csv", tmp_path / "tried", method="probs", repeats=1, quiet=True)
    monkeypatch.setattr(Probs, "version", 2, raising=False)
    return store


def test_a_result_of_another_version_is_looked_up_and_never_computed_with(newer_probs):
    assert len(newer_probs.recommend("u020")) == 10
    for query in ({"user": "u020", "deny": "i000"}, {"user": "u020", "why": True}, {"item": "i000"}):
        with pytest.raises(InputError, match=r"version 1 .* version 2.*folkrec upgrade"):
            newer_probs.recommend(**query)


def test_it_is_replaced_only_with_force(newer_probs, tmp_path):
    before = files_in(tmp_path)
    with pytest.raises(InputError, match="run --force"):
        run(tmp_path, random_rows(0), method="probs")
    with pytest.raises(InputError, match="run --force"):
        folkrec.evaluate(tmp_path / "store.csv", tmp_path / "tried", method="probs", repeats=1, quiet=True)
    assert files_in(tmp_path) == before
    assert run(tmp_path, random_rows(0), method="probs", force=True).recommend(item="i000")


def test_upgrade_redoes_it_without_the_input_and_resumes(newer_probs, tmp_path, monkeypatch):
    before = newer_probs.recommend()
    (tmp_path / "store.csv").unlink()
    with pytest.raises(KeyboardInterrupt), at_step("probs: order items", interrupt):
        folkrec.upgrade(newer_probs, quiet=True)
    assert folkrec.upgrade(newer_probs, quiet=True)["redone"] == ["probs", "recommendations/probs"]
    assert newer_probs.recommend() == before and newer_probs.recommend(item="i000")

    monkeypatch.setattr(Probs, "version", 1)
    for verb in (folkrec.upgrade, lambda store: folkrec.recommend(store, item="i000")):
        with pytest.raises(InputError, match="Upgrade folkrec"):
            verb(tmp_path / "store")


def test_a_new_option_leaves_results_alone_until_it_is_used(tmp_path, monkeypatch):
    run(tmp_path, random_rows(0), method=["probs", "popular"])
    before = files_in(tmp_path / "store")
    wider = create_model("DataOptions", __base__=DataOptions, novelty=(int, 0))
    for name, module in list(sys.modules.items()):
        if name.startswith("folkrec.") and getattr(module, "DataOptions", None) is DataOptions:
            monkeypatch.setattr(module, "DataOptions", wider)
    run(tmp_path, random_rows(0), method="probs")
    assert files_in(tmp_path / "store") == before
    with pytest.raises(InputError, match=r"data\.novelty \(0, now 1\)"):
        run(tmp_path, random_rows(0), method="probs", set={"data.novelty": 1})
