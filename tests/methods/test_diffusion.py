import folkrec
import numpy as np
import pytest
from folkrec.methods.diffusion.weights import tag_weights
from folkrec.store.snapshot import Snapshot
from folkrec.tensor.stored import Tensor
from support import Dense, random_rows, run


def test_the_papers_weights(tmp_path):
    rows = [("u1", item, tag) for item in ("i1", "i3") for tag in ("t1", "t2", "t3")]
    rows += [
        ("u1", "i2", "t4"),
        ("u1", "i4", ""),
        ("u2", "i1", "t1"),
        ("u2", "i1", "t2"),
        ("u3", "i2", "t1"),
        ("u3", "i2", "t3"),
    ]
    tensor = Tensor.of(Snapshot.open(run(tmp_path, rows, method="diffusion")))
    assert tag_weights(tensor, tensor.block((0, 1))) == pytest.approx([0.2317, 0.1569, 0.2317, 0], abs=1e-4)


def test_the_probs_vector(tmp_path):
    rows = [(user, item, "") for user, items in {"u1": "ab", "u2": "bc", "u3": "bcd"}.items() for item in items]
    found = {row["item"]: row["score"] for row in run(tmp_path, rows, method="probs").recommend("u1")}
    assert found == pytest.approx({"c": 5 / 18, "d": 1 / 9})


@pytest.mark.parametrize(
    "shape", [(30, 40, 12, 500), (150, 400, 9, 2500), (400, 600, 30, 700)], ids=["dense", "mixed", "sparse"]
)
@pytest.mark.parametrize("settings", [{}, {"epsilon": 0}, {"epsilon": 2, "normalize": False}])
def test_lists_equal_the_dense_product(tmp_path, shape, settings, small_blocks):
    dense = Dense(rows := random_rows(2, *shape))
    store = run(tmp_path, rows, method=["diffusion", "probs"], set={"diffusion": settings})
    for method, scores in (("diffusion", dense.diffusion(**settings)), ("probs", dense.diffusion(weighted=False))):
        dense.check(store.recommend(method=method), np.where(scores > 0, scores, -np.inf), 10)


def test_a_large_epsilon_gives_probs(tmp_path):
    store = run(tmp_path, random_rows(3), method=["diffusion", "probs"], set={"diffusion.epsilon": 1e6})
    weighted, plain = ([row["score"] for row in store.recommend(method=name)] for name in ("diffusion", "probs"))
    np.testing.assert_allclose(np.array(weighted) / 1e6, plain, 1e-4)


def test_equal_scores_go_to_more_posts_and_then_the_smaller_id(tmp_path):
    rows = [("me", "shared", ""), *(("you", item, "") for item in ("shared", "c", "b", "z")), ("other", "z", "")]
    assert [row["item"] for row in run(tmp_path, rows, method="probs").recommend("me")] == ["z", "b", "c"]


def test_one_tag_for_everyone_and_no_attractor_gives_chance(tmp_path):
    rows = [(user, item, "only") for user, item, _ in random_rows(4)]
    assert {
        row["source"] for row in run(tmp_path, rows, method="diffusion", set={"diffusion.epsilon": 0}).recommend()
    } == {"fallback"}
    found = folkrec.evaluate(tmp_path / "store.csv", method="diffusion", set={"diffusion.epsilon": 0}, quiet=True)
    assert found["methods"]["diffusion"]["ranking_score"] == pytest.approx(0.5, abs=0.03)
    assert np.isfinite(
        [value for name, value in found["methods"]["diffusion"].items() if name != "intra_similarity@1"]
    ).all()
