"""`als` and `bpr`, from the implicit library. They come in as a user's own method does, and serve as examples."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.sparse import csr_matrix

from folkrec.methods.own.data import Data, Users

Factors = Annotated[int, Field(ge=1, le=4096)]
Rounds = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
_ONE_CORE = {"num_threads": 1, "use_gpu": False}  # Dask owns the cores, and BPR's threads would race


@dataclass
class Als:
    """Weighted matrix factorisation (Hu, Koren and Volinsky 2008)."""

    factors: Factors = 64
    penalty: Positive = 30.0
    confidence: Positive = 30.0
    iterations: Rounds = 15
    seed: int = 0

    def fit(self, data: Data) -> None:
        from implicit.als import AlternatingLeastSquares

        model = AlternatingLeastSquares(
            factors=self.factors,
            regularization=self.penalty,
            alpha=self.confidence,
            iterations=self.iterations,
            random_state=self.seed,
            **_ONE_CORE,
        )
        model.fit(csr_matrix(data.posts), show_progress=False)
        self.users, self.items = model.user_factors, model.item_factors
        self.gram = self.items.T @ self.items + self.penalty * np.eye(self.factors)

    def score(self, users: Users) -> np.ndarray:
        rows = self.users[users.indices]
        for row in np.flatnonzero(users.indices < 0):  # the step that fitting takes for each user
            posts = users.posts[[row]]
            own, confidence = self.items[posts.indices], self.confidence * posts.data
            rows[row] = np.linalg.solve(self.gram + own.T * (confidence - 1) @ own, confidence @ own)
        return rows @ self.items.T


@dataclass
class Bpr:
    """Bayesian personalised ranking (Rendle et al. 2009)."""

    factors: Factors = 64
    penalty: Positive = 0.05
    learning_rate: Positive = 0.05
    iterations: Rounds = 100
    seed: int = 0

    def fit(self, data: Data) -> None:
        from implicit.bpr import BayesianPersonalizedRanking

        model = BayesianPersonalizedRanking(
            factors=self.factors,
            regularization=self.penalty,
            learning_rate=self.learning_rate,
            iterations=self.iterations,
            random_state=self.seed,
            **_ONE_CORE,
        )
        model.fit(csr_matrix(data.posts), show_progress=False)
        self.users, self.items = model.user_factors, model.item_factors
        # BPR has no step for a new user, so a linear map from their items' mean stands in.
        self.folding = np.linalg.lstsq(self._centres(data), self.users)[0]

    def score(self, users: Users) -> np.ndarray:
        known = users.indices[:, None] >= 0
        return np.where(known, self.users[users.indices], self._centres(users) @ self.folding) @ self.items.T

    def _centres(self, users: Users) -> np.ndarray:
        means = users.posts @ self.items / np.maximum(users.posts.sum(axis=1), 1)[:, None]
        return np.column_stack([means, np.ones(len(means), np.float32)])
