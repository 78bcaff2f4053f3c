"""Shapes that break dense intermediates. FOLKREC_FULL_SIZE=1 adds the slow one."""

import os
import tracemalloc

import folkrec
import numpy as np
import pyarrow as pa
import pytest
from folkrec.tensor.rows import Rows


def table(users, items, tags):
    return pa.table({"user": users, "item": items, "tag": tags})


@pytest.fixture(scope="module", params=["one user with 50,000 items", "one item for all of 20,000 users"])
def hubs(request, tmp_path_factory):
    """The input, and a store to which each method adds its own stages."""
    is_user = "one user" in request.param
    many = np.arange(50_000 if is_user else 20_000)
    hub, others = np.r_[many * 0, 1 + many[:3000] % 50], np.r_[many, many[:3000] * 5]
    return table(*((hub, others) if is_user else (others, hub)), others % 7), tmp_path_factory.mktemp("hubs") / "store"


def test_hubs_make_no_square_array(hubs, method):
    source, store = hubs
    tracemalloc.start()
    try:
        folkrec.run(source, store, method=method, workers=1, set={"tensor.sweeps": 2, "tensor.rank": 4}, quiet=True)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 400e6  # a square array of bytes alone would pass this
    assert len(folkrec.recommend(store, "1", method=method)) == 10


def test_rows_sort_when_no_single_key_can_hold_them():
    columns = np.random.default_rng(0).choice([0, 5, 2**31 - 20], (3, 200)).astype(np.int32)
    assert list(zip(*Rows(*columns).tidy().axes, strict=True)) == sorted(set(zip(*columns, strict=True)))


@pytest.mark.parametrize(
    "count",
    [20_000, pytest.param(2_100_000, marks=pytest.mark.skipif(not os.environ.get("FOLKREC_FULL_SIZE"), reason="slow"))],
)
def test_a_diagonal_tensor(tmp_path, count):
    """At full size it has more than 2⁶³ cells."""
    source = table(*[np.arange(count)] * 3)
    options = {"memory": "3G", "quiet": True, "set": {"tensor.sweeps": 3}}
    found = folkrec.run(source, tmp_path / "s", method="diffusion", **options)
    assert set(found["counts"].values()) == {count}
    assert {row["source"] for row in folkrec.recommend(tmp_path / "s", "7")} == {"fallback"}
    if count**3 > 1e13:  # the default of tensor.search_limit
        with pytest.raises(folkrec.InputError, match=r"tensor\.search_limit"):
            folkrec.run(source, tmp_path / "s", method="trpr", **options)
    else:
        folkrec.run(source, tmp_path / "s", method="trpr", **options)
        assert len(folkrec.recommend(tmp_path / "s", "7", method="trpr")) == 10
    # A projection to rank 32 can keep 32 of the ones, and no more.
    assert 0 < np.square(folkrec.open(tmp_path / "s").factors().core).sum() < 32.01


def test_flat_norms_make_the_search_as_dear_as_the_dense_tensor(tmp_path):
    """Every cell of a Latin square is alike, so the bound rules out next to nothing, and the estimate says so."""
    users, items = np.divmod(np.arange(60 * 120), 120)
    posted = (users + items) % 2 == 0
    source = table(users[posted], items[posted], (users + items)[posted] % 120)
    settings = {"tensor.reconstruct": "never", "tensor.sweeps": 3, "tensor.search_limit": 60 * 120 * 60 / 4}
    with pytest.raises(folkrec.InputError, match=r"about 4\.3e\+05 cells"):  # 60 users × 60 unposted items × 120 tags
        folkrec.run(source, tmp_path / "s", method="trpr", set=settings, quiet=True)
