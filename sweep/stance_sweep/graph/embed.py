"""Writing the node embeddings of an edge list in word2vec text format."""

import re
from pathlib import Path

from stance_sweep.core.errors import UserError
from stance_sweep.core.output_files import OutputFile
from stance_sweep.data.readers.files import read_text
from stance_sweep.data.readers.layout import find_layout, list_sibling_data_files
from stance_sweep.data.readers.load import read_edges
from stance_sweep.graph.adjacency import count_relations, has_edges
from stance_sweep.graph.methods import GRAPH_METHODS, GraphEmbeddingConfig, compute_node_embeddings


def write_node_embeddings(
    edges_path: Path,
    method: str,
    output_path: Path,
    nodes_path: Path | None = None,
    p: float = GraphEmbeddingConfig.p,
    q: float = GraphEmbeddingConfig.q,
    seed: int = 0,
    overwrite: bool = False,
) -> tuple[int, int]:
    """Write a vector for each id listed in `nodes_path`, or for every node.

    Returns the number of vectors written, and the number of isolated nodes, whose vectors are zero.
    """
    dimensions = GRAPH_METHODS[method].dimensions
    config = GraphEmbeddingConfig(method, p=p, q=q)
    if seed < 0:
        raise UserError(f"seed must be 0 or greater, got {seed}.")
    input_paths = [*find_layout(edges_path, "friend").list_files(), *filter(None, [nodes_path])]
    input_paths += list_sibling_data_files(edges_path)
    output = OutputFile(output_path, "embed", overwrite, input_paths)
    listed_ids = _read_ids(nodes_path) if nodes_path else None
    interactions = read_edges(edges_path)
    ids = listed_ids or interactions.nodes.tolist()
    if invalid_id := next(filter(re.compile(r"\s").search, ids), None):
        raise UserError(
            f"the id {invalid_id!r} in {nodes_path or edges_path} contains whitespace, which "
            "word2vec text format cannot hold. Use ids without spaces."
        )
    connected_ids = interactions.nodes[has_edges(count_relations(interactions))]
    isolated_count = int((connected_ids.get_indexer(ids) < 0).sum())
    if isolated_count == len(ids) and nodes_path:
        raise UserError(
            f"none of the ids in {nodes_path} has an edge in {edges_path}. List ids from that "
            "file, one a line."
        )
    if isolated_count == len(ids):
        raise UserError(
            f"{edges_path} has no edge between two different nodes, so there is nothing to embed."
        )
    with output.open() as file:
        vectors = compute_node_embeddings(interactions, ids, config, seed)
        file.write(f"{len(ids)} {dimensions}\n")
        line_format = "%s" + " %.6g" * dimensions + "\n"
        for node, vector in zip(ids, vectors, strict=True):
            file.write(line_format % (node, *vector.tolist()))
    return len(ids), isolated_count


def _read_ids(path: Path) -> list[str]:
    lines = read_text(path).splitlines()
    ids = list(dict.fromkeys(filter(None, map(str.strip, lines))))
    if not ids:
        raise UserError(f"{path} is empty. List the ids that need a vector, one a line.")
    return ids
