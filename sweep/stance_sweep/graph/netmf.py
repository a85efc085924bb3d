"""NetMF (Qiu et al. 2018): factorise the matrix that DeepWalk's skip-gram approximates.

Only a block of that matrix is computed: the query nodes' rows, against a limited set of contexts.
"""

from collections.abc import Iterator

import numpy as np
from sklearn.utils.extmath import randomized_svd

from stance_sweep.core.arrays import Array
from stance_sweep.core.jit import njit
from stance_sweep.graph.adjacency import Matrix, build_transition_matrix, prune_leaves

WINDOW = 10
HUB_CONTEXT_COUNT = 512
MAX_QUERY_CONTEXTS = 1024
MAX_ROWS = 16384
COLUMN_CHUNK_SIZE = 64


def compute_netmf(
    graph: Matrix, query_nodes: Array, dimensions: int, rng: np.random.Generator
) -> Array:
    """Return the rows of `query_nodes`, projected on the top `dimensions` singular vectors."""
    graph, query_nodes = prune_leaves(graph, query_nodes)
    sample, contexts = sample_block(graph, query_nodes, rng)
    block = np.hstack(list(compute_log_cooccurrence(graph, sample, contexts)))
    _, _, components = randomized_svd(
        block, dimensions, n_iter=4, random_state=int(rng.integers(2**31))
    )
    projection = np.zeros((len(contexts), dimensions), np.float32)
    projection[:, : len(components)] = components.T
    if len(sample) == len(query_nodes):
        return block @ projection
    # The full block does not fit in memory: recompute it, and project each chunk of columns.
    vectors = np.zeros((len(query_nodes), dimensions), np.float32)
    for i, columns in enumerate(compute_log_cooccurrence(graph, query_nodes, contexts)):
        vectors += columns @ projection[i * COLUMN_CHUNK_SIZE : (i + 1) * COLUMN_CHUNK_SIZE]
    return vectors


def sample_block(
    graph: Matrix, query_nodes: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return the row nodes and the context nodes of a block that fits in memory."""
    hubs = np.argsort(-graph.sum(axis=1), kind="stable")[:HUB_CONTEXT_COUNT]
    contexts = np.union1d(hubs, _subsample_nodes(MAX_QUERY_CONTEXTS, query_nodes, rng))
    return _subsample_nodes(MAX_ROWS, query_nodes, rng), contexts


def _subsample_nodes(max_count: int, nodes: Array, rng: np.random.Generator) -> Array:
    return (
        nodes if len(nodes) <= max_count else np.sort(rng.choice(nodes, max_count, replace=False))
    )


def compute_log_cooccurrence(graph: Matrix, row_nodes: Array, contexts: Array) -> Iterator[Array]:
    """Yield log(1 + M)[row_nodes, contexts] in chunks of columns.

    M[i, j] is how much more often than chance a walk from i is at j in its next WINDOW steps.
    """
    transitions = build_transition_matrix(graph)
    weighted_degrees = graph.sum(axis=1)
    visits, buffer = np.empty((2, graph.shape[0], COLUMN_CHUNK_SIZE), np.float32)
    for start in range(0, len(contexts), COLUMN_CHUNK_SIZE):
        nodes = contexts[start : start + COLUMN_CHUNK_SIZE]
        visits[:] = 0
        visits[nodes, np.arange(len(nodes))] = (
            weighted_degrees.sum() / weighted_degrees[nodes] / WINDOW
        )
        total = np.zeros((len(row_nodes), COLUMN_CHUNK_SIZE), np.float32)
        for _ in range(WINDOW):
            _multiply_sparse_dense(
                transitions.indptr, transitions.indices, transitions.data, visits, buffer
            )
            visits, buffer = buffer, visits
            total += visits[row_nodes]
        yield np.log1p(total[:, : len(nodes)])


@njit(cache=True, nogil=True, fastmath=True)
def _multiply_sparse_dense(
    indptr: Array, indices: Array, data: Array, dense: Array, out: Array
) -> None:
    """Set `out` to sparse @ `dense`, with SIMD instructions that SciPy's build does not use."""
    total = np.empty(dense.shape[1], np.float32)
    for row in range(len(out)):
        total[:] = 0
        for entry in range(indptr[row], indptr[row + 1]):
            neighbour = np.uint32(indices[entry])
            weight = data[entry]
            for column in range(len(total)):
                total[column] += weight * dense[neighbour, column]
        for column in range(len(total)):
            out[row, column] = total[column]
