"""The fastest other way that we know to do each stage. Each starts from the same input as that stage."""

from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import folkrec
import numpy as np
import pandas as pd
import scipy.sparse as sp
import zarr
from dask.system import CPU_COUNT
from threadpoolctl import threadpool_limits


def ingest(file: Path) -> pd.DataFrame:
    rows = pd.read_csv(file, dtype=str, keep_default_na=False, engine="pyarrow")
    codes = pd.DataFrame({column: pd.factorize(rows[column])[0] for column in rows})
    return codes.drop_duplicates().sort_values(list(codes))


def read(store: Path, path: str) -> np.ndarray:
    return np.asarray(zarr.open_array(store, path=path, mode="r")[:])


def coordinates(store: Path) -> list[np.ndarray]:
    return [read(store, f"tensor/{axis}") for axis in ("user", "item", "tag")]


def posts(store: Path) -> sp.csr_matrix:
    indices, indptr = read(store, "tensor/posts/indices"), read(store, "tensor/posts/indptr")
    return sp.csr_matrix((np.ones(len(indices), np.float32), indices, indptr))


def tucker(cells: list[np.ndarray], rank: int) -> float:
    """‖core‖² / ‖Y‖²."""
    import pyttb

    tensor = pyttb.sptensor(np.column_stack(cells).astype(int), np.ones((len(cells[0]), 1)))
    model = pyttb.tucker_als(tensor, rank, printitn=0)[0]
    return model.core.norm() ** 2 / len(cells[0])


def dense_candidates(model: list[np.ndarray], seen: sp.csr_matrix, users: np.ndarray) -> np.ndarray:
    """The TRPR paper's way, in stripes of tags. Returns the largest cells of each user's 50 candidates."""
    core, user_rows, item_rows, tag_rows = model

    def one(user: int) -> np.ndarray:
        mixed = np.delete(item_rows, seen[user].indices, 0) @ np.tensordot(user_rows[user], core, 1)
        by_item, by_tag = np.zeros(len(mixed), np.float32), np.zeros(len(tag_rows), np.float32)
        for start in range(0, len(tag_rows), 32):
            cells = tag_rows[start : start + 32] @ mixed.T
            np.maximum(by_item, cells.max(axis=0), out=by_item)
            by_tag[start : start + 32] = cells.max(axis=1)
        np.argpartition(-by_tag, 20)
        return np.sort(by_item)[::-1][:50]

    with threadpool_limits(1), ThreadPoolExecutor(CPU_COUNT) as pool:
        return np.array(list(pool.map(one, users)))


def item_neighbours(seen: sp.csr_matrix, neighbours: int) -> np.ndarray:
    """Each user's ten best scores. implicit counts an item among its own neighbours."""
    from implicit.nearest_neighbours import CosineRecommender

    model = CosineRecommender(K=neighbours + 1, num_threads=CPU_COUNT)
    model.fit(seen, show_progress=False)
    return model.recommend(np.arange(seen.shape[0]), seen, 10)[1]


def write_chunks(folder: Path, shape: list[int], chunks: list[int]) -> None:
    """As many uncompressed chunks, with nothing to compute and no checksum."""
    array = zarr.create_array(folder, shape=shape, chunks=chunks, dtype="float32", compressors=None)
    cells = np.random.default_rng(0).random(chunks, np.float32)

    def one(corner: tuple[int, ...]) -> None:
        spans = [slice(start, min(start + step, end)) for start, step, end in zip(corner, chunks, shape, strict=True)]
        array[tuple(spans)] = cells[tuple(slice(span.stop - span.start) for span in spans)]

    with ThreadPoolExecutor(CPU_COUNT) as pool:
        list(pool.map(one, product(*(range(0, end, step) for end, step in zip(shape, chunks, strict=True)))))


def diffusion_weights(store: Path, epsilon: float = 0.06) -> sp.csr_matrix:
    (user, item, tag), counts = coordinates(store), folkrec.open(store).counts
    uses = sp.csr_matrix((np.ones(len(user)), (user, tag)), (counts["users"], counts["tags"]))
    worth = uses[user, tag].A1 / uses.sum(axis=1).A1[user] * np.log(counts["users"] / uses.getnnz(axis=0))[tag]
    tagged = sp.csr_matrix((worth, (user, item)), (counts["users"], counts["items"]))
    return (tagged + epsilon * posts(store)).astype(np.float32)


def diffusion(store: Path) -> np.ndarray:
    """Each user's ten best scores. A large negative score masks seen items within the top-N product."""
    from sparse_dot_topn import sp_matmul, sp_matmul_topn

    weights, seen = diffusion_weights(store), posts(store)
    to_users = (sp.diags(1 / seen.sum(axis=0).A1) @ seen.T).tocsr()
    shares = sp.diags(1 / weights.sum(axis=1).A1) @ weights
    right = sp.vstack([shares, seen * np.float32(-1e9)], "csr")
    best = np.zeros((seen.shape[0], 10), np.float32)
    for start in range(0, len(best), 2048):
        received = sp_matmul(weights[start : start + 2048], to_users, n_threads=CPU_COUNT)
        left = sp.hstack([received, sp.eye(*received.shape, start, np.float32, "csr")], "csr")
        top = sp_matmul_topn(left, right, 10, threshold=0, sort=True, n_threads=CPU_COUNT)
        rows = np.repeat(np.arange(top.shape[0]), np.diff(top.indptr))
        best[start + rows, np.arange(top.nnz) - top.indptr[rows]] = top.data
    return best
