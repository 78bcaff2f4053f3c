"""A method with an array of its own is one module and one line in the registry."""

import folkrec.methods
import numpy as np
import pytest
from folkrec import InputError
from folkrec.methods.registry import REGISTRY
from support import Dense, array, random_rows, run

MODULE = """
import numpy as np
from folkrec.core.settings import Section
from folkrec.kernels.top import top_of
from folkrec.methods.base import Method, Reason, Scorer
from folkrec.runtime.budget import Cost
from folkrec.store.pieces import Bulk
from folkrec.store.specs import Spec
from folkrec.tensor.stored import Tensor


class RichSettings(Section):
    section = "rich"
    power: float = 1.0


class RichScorer(Scorer):
    def __init__(self, snapshot):
        super().__init__(snapshot)
        self.richness = snapshot.array("rich/richness").whole()

    def top(self, profiles, n, allowed):
        items = np.tile(np.arange(len(self.richness)), (len(profiles), 1))
        items[profiles.seen.rows(), profiles.seen.indices] = -1
        items[:, np.flatnonzero(~allowed)] = -1
        return top_of(items, self.richness[items], n, self.tensor.precedence)


class Rich(Method):
    name, section, version = "rich", RichSettings, 1
    arrays = {"rich/richness": Spec("item", "float32", "the item's distinct tags, to a power")}

    def stages(self, tensor, transposes):
        return (self.stage(self.build, self.cost, transposes),)

    def build(self, job):
        job.publish({"rich/richness": job.one("count", self.count, Tensor.of(job.snapshot))})
        return {}

    def count(self, tensor):
        return Bulk(tensor.transposes.item_tags.lengths().astype(np.float32) ** self.options.power)

    def cost(self, sizes):
        return Cost(task={"scores": 16 * sizes.users * sizes.items})

    def load(self, snapshot):
        return RichScorer(snapshot)

    def explain(self, scorer, profile, items):
        return [[Reason("richness", float(scorer.richness[item]))] for item in items]
"""


def test_one_module_and_one_line(tmp_path, monkeypatch):
    (tmp_path / "rich.py").write_text(MODULE)
    monkeypatch.setattr(folkrec.methods, "__path__", [*folkrec.methods.__path__, str(tmp_path)])
    monkeypatch.setitem(REGISTRY, "rich", "rich:Rich")

    dense = Dense(rows := random_rows(0))
    store = run(tmp_path, rows, method="rich", set={"rich.power": 2})
    richness = dense.tensor.any(0).sum(1) ** 2.0
    assert array(store, "rich/richness").tolist() == richness.tolist()
    dense.check(store.recommend(), np.tile(richness, (len(dense.users), 1)), 10)
    first, second, *_ = store.recommend("u020", why=True)
    assert first["why"][0]["contribution"] == first["score"]
    assert store.recommend("u020", deny=first["item"])[0]["item"] == second["item"]
    found = folkrec.evaluate(tmp_path / "store.csv", method="rich", sweep={"rich.power": [0, 1]}, quiet=True)
    assert len(found["methods"]) == 2

    (tmp_path / "store/rich/richness/c/0").unlink()
    assert store.inspect(verify=True)["damaged"] == ["rich/richness/c/0"]
    with pytest.raises(InputError, match=r"rich\.power"):
        run(tmp_path, rows, method="rich")
