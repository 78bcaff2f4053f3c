"""Each kernel against a few lines of dense NumPy."""

import numpy as np
import pytest
from folkrec.core.csr import Csr
from folkrec.core.indexing import falling_order, offsets, pair_keys
from folkrec.kernels import products, top, tucker
from folkrec.kernels.blend import best_of_head, gather_candidates
from folkrec.kernels.search import FLOOR, Sorted, search


@pytest.fixture(params=range(6))
def random(request):
    return np.random.default_rng(request.param)


def sparse(random, shape, density=0.3):
    """Small whole numbers, so that sums are exact and ties are common."""
    dense = random.integers(1, 4, shape) * (random.random(shape) < density)
    rows, columns = np.nonzero(dense)
    return Csr.from_keys(pair_keys(rows, columns), dense[rows, columns], shape[0]), dense.astype(float)


def densified(matrix, n_columns):
    dense = np.zeros((matrix.n_rows, n_columns))
    dense[matrix.rows(), matrix.indices] = matrix.values
    return dense


def best(scores, usable, width, precedence):
    order = [k for k in np.lexsort((precedence, -scores)) if usable[k]][:width]
    return order + [-1] * (width - len(order))


def test_products(random):
    (left, a), (right, b) = sparse(random, (9, 12)), sparse(random, (12, 30))
    tall = random.normal(size=(12, 5)).astype(np.float32)
    np.testing.assert_array_equal(densified(products.product(left, right, 30), 30), a @ b)
    np.testing.assert_array_equal(products.row_product(left, 3, right, 30), (a @ b)[3])
    np.testing.assert_allclose(products.times_dense(left, tall), a @ tall, atol=1e-5)
    np.testing.assert_allclose(products.gram_times_dense(left, tall), a.T @ a @ tall, atol=1e-4)


def test_top_products_with_ties_and_filters(random):
    (left, a), (right, b), (seen, s) = sparse(random, (9, 12)), sparse(random, (12, 30)), sparse(random, (9, 30))
    allowed, precedence = random.random(30) < 0.7, random.permutation(30).astype(np.int32)
    scale, bias = (random.integers(1, 3, 30).astype(np.float32) for _ in range(2))
    found = products.top_products(
        left, right, 30, 8, excluded=seen, allowed=allowed, precedence=precedence, scale=scale, bias=bias
    )
    for row, sums in enumerate(a @ b):
        assert found.indices[row].tolist() == best(
            sums * scale + bias, (sums > 0) & allowed & (s[row] == 0), 8, precedence
        )
    assert (np.isnan(found.scores) == (found.indices < 0)).all()


def test_strongest_fill_and_lookup(random):
    matrix, dense = sparse(random, (8, 20), 0.5)
    for kept, row in zip(densified(top.strongest(matrix, 4), 20), dense, strict=True):
        assert set(np.flatnonzero(kept)) == set(best(row, row > 0, 4, np.arange(20))) - {-1}
    rows, columns = random.integers(0, 8, (3, 2), np.int32), random.integers(0, 20, (3, 5), np.int32)
    np.testing.assert_array_equal(top.lookup(matrix, rows, columns), dense[rows[:, :, None], columns[:, None]])
    lists, order = np.full((8, 12), -1, np.int32), random.permutation(20).astype(np.int32)
    lists[:, 0] = order[1]
    top.fill(lists, order, matrix, 20)
    for filled, row in zip(lists, dense, strict=True):
        assert filled.tolist() == [order[1], *(k for k in order if not row[k] and k != order[1]), *[-1] * 12][:12]


def test_candidates_from_several_walks(random):
    lefts, rights = ([sparse(random, shape) for _ in range(4)] for shape in ((6, 10), (10, 25)))
    (seen, s), precedence, quotas = sparse(random, (6, 25)), np.arange(25, dtype=np.int32), np.array([3, 2, 4, 0])
    matrices = [tuple(matrix for matrix, _ in side) for side in (lefts, rights)]
    items, values = gather_candidates(*matrices, quotas, np.full((6, 1), 7, np.int32), seen, top.EVERYTHING, precedence)
    sums = np.array([a @ b for (_, a), (_, b) in zip(lefts, rights, strict=True)])
    for user, own in enumerate(items):
        wanted = {7}.union(
            *(
                best(row, (row > 0) & (s[user] == 0), k, precedence)
                for row, k in zip(sums[:, user], quotas, strict=True)
            )
        )
        assert sorted(own[own >= 0]) == sorted(wanted - {-1})
        np.testing.assert_array_equal(values[2:, user], sums[2:, user, own] * (own >= 0))


def test_tucker_products(random):
    cells = random.random((4, 400, 6)) < 0.3  # more posts for a user than are handled at once
    user, item = np.nonzero(cells.any(2))
    posts = tucker.Posts(
        offsets(np.bincount(user)),
        item.astype(np.int32),
        offsets(cells.sum(2)[user, item]),
        np.nonzero(cells)[2].astype(np.int32),
    )
    v, w, slabs = (random.normal(size=shape).astype(np.float32) for shape in ((400, 3), (6, 2), (4, 3, 2)))
    np.testing.assert_allclose(
        tucker.moments(posts, 1, 4, v, w), np.einsum("uit,ib,tc->ubc", cells, v, w)[1:], atol=1e-3
    )
    to_items, to_tags = np.zeros_like(v), np.zeros_like(w)
    tucker.add_to_items(posts, 0, slabs, w, to_items)
    tucker.add_to_tags(posts, 0, slabs, v, to_tags)
    np.testing.assert_allclose(to_items, np.einsum("uit,ubc,tc->ib", cells, slabs, w), atol=1e-3)
    np.testing.assert_allclose(to_tags, np.einsum("uit,ubc,ib->tc", cells, slabs, v), atol=1e-3)


@pytest.mark.parametrize("skew", [0, 4])
def test_the_bounded_search_is_exact(random, skew):
    def factor(length, rank):
        rows = (
            random.normal(size=(length, rank))
            * np.exp(-skew * random.exponential(size=(length, 1)) ** 0.2 * 2)
            * 10**skew
            / 10
        ).astype(np.float32)
        order = falling_order(norms := np.linalg.norm(rows, axis=1))
        return rows.astype(float), Sorted(rows[order], norms[order], order)

    (v, items), (w, tags), (seen, s) = factor(1500, 5), factor(700, 4), sparse(random, (5, 1500), 0.1)
    slabs, allowed = random.normal(size=(5, 5, 4)).astype(np.float32), random.random(1500) < 0.3
    slabs[0] = 0
    candidates, preferences, computed = search(
        slabs, items, tags, seen, allowed, np.arange(1500, dtype=np.int32), 12, 6
    )
    cells = np.einsum("ib,ubc,tc->uit", v, slabs, w, optimize=True) * (s == 0)[:, :, None]
    for found, maxima in ((candidates, cells.max(2) * allowed), (preferences, cells.max(1))):
        for indices, scores, row in zip(*found, maxima, strict=True):
            assert indices.tolist() == best(row, row >= FLOOR, len(indices), np.arange(len(row)))
            np.testing.assert_allclose(scores[indices >= 0], row[indices[indices >= 0]], 1e-4)
    assert not skew or computed.sum() < 0.05 * cells.size


@pytest.mark.parametrize("levels", [2, 30, 10**6], ids=["all tied", "some ties", "distinct"])
@pytest.mark.parametrize("width", [1, 7, 200, 400])
def test_selection_without_a_heap_equals_a_sort(levels, width):
    random = np.random.default_rng(levels)
    values, precedence = random.integers(-levels // 2, levels, (5, 300)).astype(np.float32), random.permutation(300)
    precedence, columns = precedence.astype(np.int32), np.arange(300, dtype=np.int32)
    orders = [np.lexsort((precedence, -row)) for row in values]
    matrix = Csr(np.arange(6) * 300, np.tile(columns, 5), values.ravel())
    kept = top.strongest(matrix, width, precedence)
    assert [kept.row(k)[0].tolist() for k in range(5)] == [sorted(order[:width]) for order in orders]

    seen, allowed = matrix.where(random.random(1500) < 0.2), random.random(300) < 0.8
    found = best_of_head(values.copy(), np.ones(5, np.float32), columns, columns, seen, allowed, precedence, width)
    for k, order in enumerate(orders):
        is_open = allowed[order] & (values[k, order] >= 1) & ~np.isin(order, seen.row(k)[0])
        assert set(found[k]) - {-1} == set(order[is_open][:width])
