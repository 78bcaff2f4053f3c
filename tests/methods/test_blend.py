import folkrec
import numpy as np
import pytest
from folkrec.methods.blend import graph, ranker, tastes
from folkrec.methods.blend.signals import SIGNALS, Walker
from folkrec.store.store import Store
from folkrec.tensor.stored import Tensor
from scipy.optimize import minimize
from scipy.special import log_softmax
from support import DATA, Dense, array, needs_real_data, random_rows, run, write


def accuracy(source, **options):
    found = folkrec.evaluate(source, method=["blend", "probs"], ranking_score=False, quiet=True, **options)["methods"]
    return found["blend"]["ndcg@10"], found["probs"]["ndcg@10"]


def rows_of(generated):
    return [tuple(line.split(",")) for line in generated.read_text().splitlines()[1:]]


@pytest.mark.parametrize("tags", ["real", "random", "none"])
def test_it_is_no_worse_than_probs_whatever_the_tags(generated, tmp_path, tags):
    random = np.random.default_rng(0)
    change = {"real": lambda tag: tag, "random": lambda _: f"t{random.integers(90)}", "none": lambda _: ""}[tags]
    blend, probs = accuracy(
        write(tmp_path / "in.csv", [(u, i, change(t)) for u, i, t in rows_of(generated)]), repeats=4
    )
    assert blend >= probs


def test_it_is_no_worse_than_probs_on_tiny_data(tmp_path):
    folkrec.generate(tmp_path / "in.csv", users=25, items=60, tags=18, assignments=450)
    blend, probs = accuracy(tmp_path / "in.csv", repeats=20)
    assert blend >= probs


def test_diversity_trades_accuracy_for_variety(generated):
    found = folkrec.evaluate(generated, sweep={"blend.diversity": [0, 1, 3]}, repeats=1, quiet=True)["methods"].values()
    for metric, sign in (("inter_diversity@10", 1), ("novelty@10", 1), ("ndcg@10", -1)):
        assert (sign * np.diff([own[metric] for own in found]) > 0).all()


def test_the_walks_and_the_basis_agree_with_dense_numpy(tmp_path, small_blocks):
    dense = Dense(rows := random_rows(11))  # small enough that no cap applies
    tensor = Tensor(Store.open(store := run(tmp_path, rows)))
    items, values, *_ = Walker(
        graph.Graph.stored(tensor.store), tensor.block((0, len(dense.users))), tensor.precedence()
    ).candidates()

    def unit(matrix):
        return matrix / np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-30)

    posts, counts = dense.posts, dense.tensor.sum(0)
    by_user, by_item = posts.sum(1, keepdims=True), posts.sum(0, keepdims=True)
    near = (
        (posts * by_item**-graph.ITEM_EXPONENT) @ (posts * by_user**-graph.USER_EXPONENT).T * (1 - np.eye(len(posts)))
    )
    carriers, own, carried = (counts > 0).sum(0), unit(np.log1p(dense.tensor.sum(1))), posts @ (counts > 0)
    idf = np.log((2 + len(counts)) / (1 + carriers))
    vectors, walk = unit(np.sqrt(counts) * idf), posts * by_item**-graph.POPULARITY_PENALTY
    scaled = posts * (by_user * by_item) ** -graph.SPECTRAL_EXPONENT
    basis = array(store, "blend/basis")
    expected = {
        "spectral": np.maximum(scaled @ basis @ basis.T * by_item**graph.SPECTRAL_EXPONENT, 0),
        "spectral likeness": np.maximum(unit(posts @ unit(basis)) @ unit(basis).T, 0),
        "neighbours": near @ walk,
        "closest neighbours": near**2 @ walk,
        "own tags": own @ np.sqrt(counts / counts.sum(0)).T,
        "share of own tags": own @ (counts / counts.sum(0) ** 0.75).T,
        "share of rare own tags": own @ (counts / counts.sum(0)).T,
        "tag likeness": unit(np.sqrt(carried * idf)) @ vectors.T,
        "tag coverage": (np.maximum(carried - tastes.COVERAGE_DISCOUNT, 0) / (carriers + 1)) ** 2 @ np.sqrt(counts).T,
    }
    assert tuple(expected) == SIGNALS
    for name, matrix in expected.items():
        wanted = np.take_along_axis(matrix, items, 1) * (items >= 0)
        np.testing.assert_allclose(values[SIGNALS.index(name)], wanted, 1e-4, 1e-4, err_msg=name)
    stacked = np.vstack([scaled, graph.TAG_WEIGHT * vectors.T])
    np.testing.assert_allclose(abs(unit(basis.T)[:5] @ np.linalg.svd(stacked)[2][:5].T), np.eye(5), atol=1e-3)


def test_the_ranker_finds_the_optimum_that_scipy_does():
    random = np.random.default_rng(0)
    rows, prior = random.normal(size=(4, 60 * 8)).astype(np.float32), random.normal(size=4)
    targets = np.eye(8)[(np.array([2, -1, 0, 1]) @ rows + random.gumbel(size=480)).reshape(60, 8).argmax(1)]

    def loss(weights):
        return -(targets * log_softmax((weights @ rows).reshape(60, 8), 1)).sum() + np.square(weights - prior).sum()

    found = ranker.maximise(rows, targets.ravel(), np.full(60, 8), prior, 2.0)
    np.testing.assert_allclose(found, minimize(loss, prior).x, atol=0.02)


def test_renaming_ids_leaves_accuracy_as_it_is(generated, tmp_path):
    rows = rows_of(generated)
    held = set(sorted({row[:2] for row in rows})[::5])
    found = []
    for name in (str, lambda text: text[::-1]):
        train = write(tmp_path / "train.csv", [tuple(map(name, row)) for row in rows if row[:2] not in held])
        found.append(
            accuracy(
                train, test=write(tmp_path / "test.csv", [tuple(map(name, pair)) for pair in held], ("user", "item"))
            )[0]
        )
    assert found[0] == pytest.approx(found[1], rel=0.05)


@needs_real_data
@pytest.mark.parametrize(("name", "reported"), [("lastfm", 0.1245), ("movielens", 0.1174), ("delicious", 0.1516)])
def test_the_reported_accuracy_holds(name, reported):
    """The figures of docs/accuracy.md. Another kind of CPU may swap a few near ties."""
    found, _ = accuracy(DATA / f"splits/{name}/train.txt", test=DATA / f"splits/{name}/test.txt")
    assert found == pytest.approx(reported, abs=5e-4)
