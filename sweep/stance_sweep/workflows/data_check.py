"""The `check` command: validating a dataset, and drafting its dataset.toml."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from stance_sweep.core.errors import UserError
from stance_sweep.core.output_files import open_atomic_file
from stance_sweep.data.corpus import Corpus
from stance_sweep.data.deduplication import compute_duplicate_ids
from stance_sweep.data.readers.draft import draft_manifest
from stance_sweep.data.readers.load import load_data
from stance_sweep.data.readers.problems import DataError
from stance_sweep.data.validation import validate_corpus
from stance_sweep.data.validation_report import ValidationReport


def check_data(
    data_path: Path, space_source: Mapping[str, Any] | Path | str | None = None
) -> tuple[ValidationReport, dict[str, float]]:
    """Validate the dataset at `data_path`, and the space in `space_source` against it.

    Returns:
        The report, and the fraction of tokens that each vector file of the space covers.
    """
    try:
        corpus = load_data(data_path)
    except DataError as error:
        if not any(problem.fix or problem.choices for problem in error.problems):
            raise
        # The draft applies the suggested fixes, which exposes the problems that these ones mask.
        raise DataError(*error.problems, *draft_manifest(data_path).problems) from None
    if space_source is None:
        return validate_corpus(corpus), {}
    return _check_space(corpus, space_source)


def write_manifest_draft(data_path: Path, overwrite: bool) -> str:
    """Write a dataset.toml for `data_path`, and return a message that states the outcome."""
    draft = draft_manifest(data_path)
    if draft.path.exists() and not overwrite:
        if any(problem.fix for problem in draft.problems):
            raise UserError(
                f"{draft.path} exists. Edit it, or add --overwrite to replace it with this, which "
                f"keeps its options but not its comments:\n{draft.to_toml()}"
            )
        return f"{draft.path} exists, and there is no option to add to it."
    with open_atomic_file(draft.path) as file:
        file.write(draft.to_toml())
    return f"Wrote {draft.path}. Review its options, and uncomment the columns to use."


def _check_space(
    corpus: Corpus, space_source: Mapping[str, Any] | Path | str
) -> tuple[ValidationReport, dict[str, float]]:
    # These import PyTorch, which `check` needs only with a space.
    from stance_sweep.features.token_embedder import TokenEmbedder
    from stance_sweep.search.restriction import resolve_split, restrict_space
    from stance_sweep.search.space_files import load_space
    from stance_sweep.training.evaluator import Evaluator, TrainingContext

    space = load_space(space_source)
    duplicate_ids = compute_duplicate_ids(corpus.train["text"])
    report = validate_corpus(corpus, space.max_tokens, duplicate_ids)
    space = resolve_split(space, corpus)
    splits = space.splitter.create_splits(corpus, duplicate_ids)
    train_row_count = len(splits.validation.train_indices)
    space = restrict_space(space, corpus, train_row_count, report.warnings.append)
    evaluator = Evaluator(TrainingContext.from_corpus(corpus, space.declarations, splits, None))
    pipeline = evaluator.make_pipeline(np.arange(0))
    vector_coverage = {
        name: TokenEmbedder(pipeline, name, clean=False).compute_coverage()
        for name, declaration in space.declarations.embeddings.items()
        if "path" in declaration
    }
    return report, vector_coverage
