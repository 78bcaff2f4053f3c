"""Personalised PageRank by pushing (Andersen, Chung and Lang 2006), whose work does not grow with the graph."""

import numpy as np

from folkrec.core.csr import Csr
from folkrec.kernels.jit import kernel


@kernel
def push(
    graph: Csr,
    degrees: np.ndarray,
    starts: np.ndarray,
    amounts: np.ndarray,
    damping: float,
    tolerance: float,
    scratch: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The nodes that are reached from these distinct `starts`, and Σ over k of (damping · P)ᵏ · amounts at each.

    A node passes on what it has received only once that comes to `tolerance` for each of its edges. `scratch` is
    float64, with a place for each node.
    """
    received, reached, count = scratch, np.empty(len(scratch) + 1, np.int32), np.uint64(len(starts))
    due = np.empty(len(scratch))  # by place in `reached`: what the node must have received before its next push
    margins = np.empty(len(scratch))  # the part of that which it has not passed on yet
    for k in range(len(starts)):
        reached[k], received[starts[k]] = starts[k], amounts[k]
    known, pushed = np.uint64(0), True
    while pushed:
        for k in range(known, count):
            due[k] = margins[k] = tolerance * max(graph.indptr[reached[k] + 1] - graph.indptr[reached[k]], 1)
        known, pushed = count, False
        for k in range(known):
            node = np.uint32(reached[k])
            if received[node] >= due[k]:
                unit = damping * (received[node] - (due[k] - margins[k])) / max(degrees[node], 1)
                due[k], pushed = received[node] + margins[k], True
                for j in range(np.uint64(graph.indptr[node]), np.uint64(graph.indptr[node + 1])):
                    other = np.uint32(graph.indices[j])
                    before = received[other]
                    received[other], reached[count] = before + unit * graph.values[j], other
                    count += np.uint64(before == 0)
    totals = np.empty(count)
    for k in range(count):
        totals[k], received[np.uint32(reached[k])] = received[np.uint32(reached[k])], 0
    return reached[:count], totals
