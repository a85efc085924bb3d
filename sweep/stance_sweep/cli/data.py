"""Commands for datasets, graphs, the cache and the installation."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from stance_sweep.cli.display import print_json, print_lines, print_summary
from stance_sweep.cli.options import (
    DEFAULT_WORKSPACE_DIRECTORY,
    DataArgument,
    JsonOption,
    OverwriteOption,
    WorkspaceOption,
)
from stance_sweep.cli.progress import show_progress
from stance_sweep.core.formatting import escape_text
from stance_sweep.reporting.json_output import serialize_data_check


def write_demo_corpus(
    directory: Annotated[Path, Argument(metavar="DIR", help="The output directory.")],
    full_graph: Annotated[
        bool, Option("--full-graph", help="Make the graph as large as the paper's.")
    ] = False,
    overwrite: OverwriteOption = False,
) -> None:
    """Write a synthetic corpus in the SardiStance layout."""
    from stance_sweep.data.demo.writer import write_demo

    write_demo(directory, full_graph, overwrite=overwrite)
    print_lines(f"Wrote a synthetic corpus to {directory}.")


def check_dataset(
    data_path: DataArgument,
    space: Annotated[
        str | None, Option("--space", help="Also check this space and its vectors.")
    ] = None,
    write_draft: Annotated[bool, Option("--write", help="First draft a dataset.toml.")] = False,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Let --write replace one, keeping its options.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Validate a dataset, and show how it was read."""
    from stance_sweep.workflows.data_check import check_data, write_manifest_draft

    if write_draft:
        print(escape_text(write_manifest_draft(data_path, overwrite)), file=sys.stderr)
    report, vector_coverage = check_data(data_path, space)
    if as_json:
        print_json(serialize_data_check(report, vector_coverage))
        return
    print_lines(*report.format_lines())
    for name, coverage in vector_coverage.items():
        print_lines(f"{name} has vectors for {coverage:.0%} of tokens.")


def embed_graph(
    edges_path: Annotated[Path, Argument(metavar="EDGES", help="An edge file: source, target.")],
    output_path: Annotated[
        Path, Option("--out", help="The file to write, in word2vec text format.")
    ],
    method: Annotated[
        str, Option("--method", help="deepwalk, node2vec, struc2vec, netmf or relational.")
    ] = "deepwalk",
    nodes_path: Annotated[
        Path | None, Option("--nodes", help="The ids that need a vector, one per line.")
    ] = None,
    p: Annotated[float | None, Option("--p", help="node2vec's return parameter.")] = None,
    q: Annotated[float | None, Option("--q", help="node2vec's in-out parameter.")] = None,
    seed: Annotated[int, Option("--seed", min=0, help="The random seed.")] = 0,
    overwrite: OverwriteOption = False,
) -> None:
    """Write an embedding for each node of a graph."""
    from stance_sweep.graph.embed import write_node_embeddings

    walk_params = {name: value for name, value in (("p", p), ("q", q)) if value is not None}
    vector_count, isolated_count = write_node_embeddings(
        edges_path, method, output_path, nodes_path, seed=seed, overwrite=overwrite, **walk_params
    )
    summary = f"Wrote {vector_count:,} {method} vectors to {output_path}."
    if isolated_count:
        summary += f" {isolated_count:,} ids have no edges, so their vectors are zero."
    print_summary(output_path, summary)


def manage_cache(
    clear: Annotated[bool, Option("--clear", help="Empty it. Studies are kept.")] = False,
    workspace_directory: WorkspaceOption = DEFAULT_WORKSPACE_DIRECTORY,
) -> None:
    """Show the feature cache's size, or clear it."""
    from stance_sweep.features.cache import LIMIT_VARIABLE
    from stance_sweep.storage.workspace import Workspace

    cache = Workspace(workspace_directory).persistent_cache
    if clear:
        cache.clear()
    entry_count, byte_count = cache.get_usage()
    print_lines(
        f"{cache.directory}: {entry_count:,} entries, {byte_count / 1e9:.2f} GB. "
        f"The limit is {cache.limit_gb:g} GB ({LIMIT_VARIABLE} sets it)."
    )


def install_gensim() -> None:
    """Build gensim, which has no wheel for this Python."""
    from stance_sweep.features import gensim_install

    with show_progress(resumable=False) as observer:
        was_missing = gensim_install.install_gensim(observer)
    print_lines("Installed gensim." if was_missing else "gensim is already installed.")
