"""Convert edge tables to Interactions, without creating a Python object per edge."""

from functools import partial

import numpy as np
import pandas as pd

from stance_sweep.data.corpus import Edges, Interactions
from stance_sweep.data.readers.parsers import parse_ids, parse_numbers
from stance_sweep.data.readers.table import Table


def parse_edges(relation: str, table: Table) -> Interactions:
    """Parse one edge file. A missing weight is 1; rows with weight 0 or no endpoint are dropped."""
    sources = parse_ids(table, "edge_source")
    targets = parse_ids(table, "edge_target")
    column = table.parse_optional_column("edge_weight", partial(parse_numbers, role="edge_weight"))
    if column is None:
        weights = np.ones(len(sources), np.float32)
    else:
        weights = column.fillna(1).to_numpy(np.float32)
    is_valid = (sources.ne("") & targets.ne("")).to_numpy() & (weights > 0)
    if not is_valid.any():
        return Interactions()
    if not is_valid.all():
        sources, targets, weights = sources[is_valid], targets[is_valid], weights[is_valid]
    codes, nodes = pd.factorize(pd.concat([sources, targets], ignore_index=True), sort=True)
    source_indices, target_indices = codes.astype(np.int32).reshape(2, -1)
    return Interactions(nodes, {relation: Edges(source_indices, target_indices, weights)})


def normalize_screen_names(names: pd.Series) -> pd.Series:
    """Return comparison keys for `names`, so that `@Ana` equals `ana`."""
    return names.str.lower().str.replace(r"^@(.)", r"\1", regex=True)


def canonicalize_names(names: pd.Series, *references: pd.Series) -> pd.Series:
    """Give each of `names` its spelling in the first of `references` that has it. One must."""
    if (names.str.isdigit() | names.eq("")).all():
        return names
    spellings = pd.concat([reference.sort_values() for reference in references], ignore_index=True)
    spellings.index = pd.Index(normalize_screen_names(spellings))
    spellings = spellings[~spellings.index.duplicated()]
    return spellings.reindex(normalize_screen_names(names)).set_axis(names.index)


def match_authors_to_nodes(posts: pd.DataFrame, graph: Interactions) -> pd.DataFrame:
    """Give the authors of `posts`, which were read without `graph`, the spelling of its nodes."""
    if not graph.relations:
        return posts.copy(deep=False)
    authors = posts["author"]
    canonical = canonicalize_names(authors, graph.nodes.to_series(), authors)
    return posts.assign(author=authors.where(graph.nodes.get_indexer(authors) >= 0, canonical))
