"""Naive Bayes ranking (TRPR, Eq. 5–7), in logarithms: the product itself underflows for any active user."""

import numpy as np

from folkrec.core.ranking import Ranking
from folkrec.kernels.top import lookup, top_of
from folkrec.methods.base import Signal, by_index
from folkrec.store.cache import CACHE
from folkrec.tensor.stored import Tensor


def item_terms(tensor: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """For each item, log p(i) of Eq. 6 and the log of Eq. 7's denominator. Only tagged posts count."""

    def compute() -> np.ndarray:
        posts = tensor.counts("item_tagged_posts")
        prior = np.log(np.maximum(posts, 1e-9) / max(posts.sum(), 1))
        return np.stack([prior, np.log(tensor.counts("item_assignments") + float(tensor.sizes.tags))])

    prior, normaliser = CACHE.get((tensor.store.array("counts/item_assignments").key, "bayes"), compute)
    return prior, normaliser


def _tag_terms(tensor: Tensor, items: np.ndarray, tags: np.ndarray, exponents: np.ndarray) -> np.ndarray:
    """exponent · log p(t | i), as (users, items, tags)."""
    counts = lookup(tensor.transposes.item_tags.covering(items.ravel()), items, tags)
    terms = np.log1p(counts, dtype=float) - item_terms(tensor)[1][items][:, :, None]
    terms *= np.where(tags >= 0, exponents, 0)[:, None, :]
    return terms


def rank(tensor: Tensor, items: np.ndarray, tags: np.ndarray, exponents: np.ndarray, n: int) -> Ranking:
    """The `n` likeliest of each user's `items`, given the user's `tags`. Both are padded with -1."""
    scores = item_terms(tensor)[0][items]
    for start in range(0, tags.shape[1], 32):  # bounds the memory, however many tags there are
        some = np.ascontiguousarray(tags[:, start : start + 32])
        scores += _tag_terms(tensor, items, some, exponents[:, start : start + 32]).sum(axis=2)
    return top_of(items, scores, n, tensor.precedence())


def explain(tensor: Tensor, item: int, tags: np.ndarray, exponents: np.ndarray) -> list[Signal]:
    """A tag is credited with what it adds beyond the smoothing that every item gets."""
    prior, normaliser = (float(terms[item]) for terms in item_terms(tensor))
    used = tags[0] >= 0
    terms = _tag_terms(tensor, np.array([[item]], np.int32), tags, exponents)[0, 0, used]
    gains = terms + exponents[0, used] * normaliser
    return [Signal("prior", prior), Signal("tag likelihood", float(terms.sum()), tags=by_index(tags[0, used], gains))]
