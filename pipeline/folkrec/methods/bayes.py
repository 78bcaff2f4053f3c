"""Naive Bayes ranking (TRPR, Eq. 5–7), in logarithms: the product itself underflows for any active user."""

import numpy as np

from folkrec.core.indexing import spans
from folkrec.core.ranking import Ranking
from folkrec.kernels.top import lookup, top_of
from folkrec.methods.base import Amounts, Reason
from folkrec.tensor.stored import Tensor

_TAGS_AT_ONCE = 32  # bounds the memory, however many tags there are


class Bayes:
    """Items and tags come as (users, items) and (users, tags), padded with -1. Only tagged posts count."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor
        posts = tensor.counts("item_tagged_posts")
        self.prior = np.log(np.maximum(posts, 1e-9) / max(posts.sum(), 1))  # of Eq. 6
        self.normaliser = np.log(tensor.counts("item_assignments") + float(tensor.sizes.tags))  # Eq. 7's denominator

    def rank(self, items: np.ndarray, tags: np.ndarray, exponents: np.ndarray, n: int) -> Ranking:
        """The `n` likeliest of each user's `items`, given the user's `tags`."""
        scores = self.prior[items]
        for start, stop in spans(tags.shape[1], _TAGS_AT_ONCE):
            some = np.ascontiguousarray(tags[:, start:stop])
            scores += self.tag_terms(items, some, exponents[:, start:stop]).sum(axis=2)
        return top_of(items, scores, n, self.tensor.precedence)

    def tag_terms(self, items: np.ndarray, tags: np.ndarray, exponents: np.ndarray) -> np.ndarray:
        """exponent · log p(t | i), as (users, items, tags)."""
        counts = lookup(self.tensor.transposes.item_tags.covering(items.ravel()), items, tags)
        terms = np.log1p(counts, dtype=float) - self.normaliser[items][:, :, None]
        terms *= np.where(tags >= 0, exponents, 0)[:, None, :]
        return terms


def bayes_reasons(bayes: Bayes, items: np.ndarray, tags: np.ndarray, exponents: np.ndarray) -> list[list[Reason]]:
    """For one user. A tag is credited with what it adds beyond the smoothing that every item gets."""
    used, found = tags[0] >= 0, []
    for item, terms in zip(items, bayes.tag_terms(items[None], tags, exponents)[0][:, used], strict=True):
        gains = terms + exponents[0, used] * bayes.normaliser[item]
        likelihood = Reason("tag likelihood", float(terms.sum()), tags=Amounts(tags[0, used], gains))
        found.append([Reason("prior", float(bayes.prior[item])), likelihood])
    return found
