"""Diffusion for users who reach many others: `LANES` at a time through a dense panel, heaviest items first."""

import numpy as np

from folkrec.core.csr import Csr
from folkrec.core.indexing import rising_order
from folkrec.core.ranking import Ranking
from folkrec.kernels import diffusion as kernels
from folkrec.kernels.diffusion import LANES
from folkrec.kernels.top import heaps, settled
from folkrec.tensor.stored import Tensor


class Panels:
    """What the stage `name` stored, ready to rank one panel after another."""

    def __init__(self, tensor: Tensor, name: str, n: int, allowed: np.ndarray) -> None:
        self.n, self.allowed, self.precedence = n, allowed, tensor.precedence
        self.item_users, self.inflows = tensor.transposes.item_users, tensor.snapshot.matrix(f"{name}/inflows")
        self.items, self.totals = (tensor.snapshot.array(f"{name}/inflow_{part}").whole() for part in ("item", "total"))
        self.tiles, self.panel = self.inflows.tiles(), np.empty((tensor.sizes.users, LANES), np.float32)

    def top(self, amounts: Csr, users: np.ndarray, seen: Csr) -> Ranking:
        """The lists of up to `LANES` users, given what each of their posts sends out."""
        self._fill(amounts, users)
        best, renew_at = heaps(len(users), self.n), 0
        for first, last in self.tiles:
            start = first
            while start < last:
                if start >= renew_at:  # the lists' levels rise fast at first, and then ever more slowly
                    pressure, renew_at = kernels.pressures(self.panel, best.scores), max(8 * start, 256)
                    peak = float(pressure.max())
                if not kernels.may_enter(float(self.totals[start]), peak):
                    return settled(best, self.precedence)
                stop = min(renew_at, last)
                rows = self.inflows.tile(first, last), self.items[first:last], start - first, stop - first
                kernels.spread(self.panel, pressure, *rows, seen, self.allowed, self.precedence, *best)
                start = stop
        return settled(best, self.precedence)

    def _fill(self, amounts: Csr, users: np.ndarray) -> None:
        self.panel.fill(0)
        order = rising_order(amounts.indices)
        posts = amounts.indices[order], amounts.rows()[order], amounts.values[order]
        kernels.fill_panel(self.panel, *posts, self.item_users.covering(amounts.indices))
        # What returns to the user reaches only seen items, and would loosen the bound.
        known = np.flatnonzero(users >= 0)
        self.panel[users[known], known] = 0
