"""Compute a corpus's statistics, and warn about what would silently degrade a sweep."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from stance_sweep.core.arrays import Array
from stance_sweep.core.errors import UserError
from stance_sweep.core.formatting import escape_line
from stance_sweep.data.corpus import Corpus
from stance_sweep.data.deduplication import compute_duplicate_ids, compute_text_ids, normalize_text
from stance_sweep.data.splits import DataSplits, Splitter, compute_group_ids, find_linked_rows
from stance_sweep.data.tokens import tokenize_text
from stance_sweep.data.validation_report import GraphCoverage, ValidationReport, format_count

# Fractions beyond which there is a warning.
MIN_AUTHOR_COVERAGE = 0.05
MAX_TRUNCATED_FRACTION = 0.05
MAX_GROUP_FRACTION = 0.3
# Fewer authors with several posts than this may each have a single label by chance.
MIN_REPEAT_AUTHORS = 10


def has_one_label_per_author(train: pd.DataFrame) -> bool:
    labels = train[train["author"].ne("")].groupby("author")["label"]
    return bool((labels.size() > 1).sum() >= MIN_REPEAT_AUTHORS and labels.nunique().max() == 1)


def validate_corpus(
    corpus: Corpus, max_tokens: int = 64, duplicate_ids: Array | None = None
) -> ValidationReport:
    """Describe `corpus`. Pass the training texts' `duplicate_ids` to avoid recomputing them."""
    train = corpus.train
    test = train.iloc[:0] if corpus.test is None else corpus.test
    all_text_ids = compute_text_ids(pd.concat([train["text"], test["text"]]))
    text_ids, test_text_ids = np.split(all_text_ids, [len(train)])
    if duplicate_ids is None:
        duplicate_ids = compute_duplicate_ids(train["text"])
    # The same text may correctly have another label for another target.
    examples = train[["target", "author", "label"]].assign(text=text_ids)
    is_dev = train["dev"].to_numpy(bool)
    authors = _get_distinct_values(train["author"])
    groups = _get_distinct_values(train["group"])
    lengths = np.array(
        [len(tokenize_text(text, False, frozenset())) for text in train["text"].tolist()]
    )
    targets = set(map(normalize_text, train["target"].unique())) - {""}
    test_targets = [normalize_text(target) for target in test["target"].tolist() if target]
    unseen_targets = [target for target in test_targets if targets and target not in targets]
    report = ValidationReport(
        name=corpus.name,
        synthetic=corpus.synthetic,
        train_row_count=len(train),
        dev_row_count=int(is_dev.sum()),
        test_row_count=len(test),
        label_counts={
            name: int((corpus.labels == index).sum())
            for index, name in enumerate(corpus.classes.names)
        },
        author_count=len(authors),
        rows_without_author=int(train["author"].eq("").sum()),
        one_label_per_author=has_one_label_per_author(train),
        group_count=len(groups),
        target_count=len(targets),
        unseen_target_count=len(set(unseen_targets)),
        test_rows_with_unseen_target=len(unseen_targets),
        language=corpus.language if corpus.stop_words else None,
        node_count=len(corpus.interactions.nodes),
        edge_count=corpus.interactions.edge_count,
        graphs=_compute_graph_coverage(corpus, authors),
        repeated_rows=int(examples.duplicated().sum()),
        near_duplicates=len(np.unique(text_ids)) - len(np.unique(duplicate_ids)),
        conflicting_texts=int(examples.groupby(["text", "target"])["label"].nunique().gt(1).sum()),
        empty_texts=int(train["text"].eq("").sum()),
        dev_rows_in_train=int(np.isin(text_ids[is_dev], text_ids[~is_dev]).sum()),
        dev_authors_in_train=_count_common_values(
            train["author"][is_dev], train["author"][~is_dev]
        ),
        test_rows_in_train=int(np.isin(test_text_ids, text_ids).sum()),
        test_authors_in_train=_count_common_values(train["author"], test["author"]),
        dev_groups_in_train=_count_common_values(train["group"][is_dev], train["group"][~is_dev]),
        test_groups_in_train=_count_common_values(train["group"], test["group"]),
        max_tokens=max_tokens,
        truncated_rows=int((lengths > max_tokens).sum()),
        files=list(corpus.sources),
        unread_files=list(corpus.unread_files),
        unread_columns=list(
            dict.fromkeys(name for source in corpus.sources for name in source.unread_columns)
        ),
        warnings=[escape_line(warning) for warning in corpus.warnings],
    )
    report.warnings.extend(_list_row_warnings(report))
    report.warnings.extend(_list_graph_warnings(report))
    report.warnings.extend(_list_split_warnings(corpus, duplicate_ids))
    return report


def _get_distinct_values(column: pd.Series) -> set[str]:
    return set(column.unique().tolist()) - {""}


def _count_common_values(first: pd.Series, second: pd.Series) -> int:
    return len(_get_distinct_values(first) & _get_distinct_values(second))


def _compute_graph_coverage(corpus: Corpus, authors: set[str]) -> dict[str, GraphCoverage]:
    nodes = corpus.interactions.nodes
    is_author = nodes.isin(authors)
    graphs = {}
    for relation, edges in corpus.interactions.relations.items():
        has_edge = np.zeros(len(nodes), bool)
        has_edge[edges.source] = True
        has_edge[edges.target] = True
        coverage = int((has_edge & is_author).sum()) / max(len(authors), 1)
        graphs[relation] = GraphCoverage(len(edges.source), round(coverage, 4))
    return graphs


def _list_row_warnings(report: ValidationReport) -> Iterator[str]:
    has_groups = report.group_count > 1
    if count := report.repeated_rows:
        yield f"Repeated training rows: {count:,}. Each duplicate counts in training and scores."
    if count := report.near_duplicates:
        yield (
            f"Retweets and other near duplicates: {count:,}. Each stays on the same side of every "
            "split as its original."
        )
    if count := report.conflicting_texts:
        yield f"Texts with more than one label: {count:,}. Check those labels."
    if count := report.empty_texts:
        yield f"Rows with no text: {count:,}. Check the text column."
    if count := report.dev_rows_in_train:
        yield (
            f"Dev rows that repeat a training text: {count:,}. The duplicates in training are left "
            "out of every split."
        )
    if count := report.test_rows_in_train:
        yield f"Test rows that repeat a training text: {count:,}. They bias the test score upward."
    # With groups, _list_group_warnings covers the authors.
    if (count := report.dev_authors_in_train) and not has_groups:
        yield (
            f"Authors in both training and dev: {count:,}. A model can recognise them, which "
            "biases dev scores upward. Cross-validation splits by author."
        )
    if count := report.test_authors_in_train:
        yield (
            f"Authors in both training and test: {count:,}. A model can recognise them, so new "
            "authors may score lower than the test file."
        )
    if (count := report.dev_groups_in_train) and has_groups:
        yield (
            f"Groups in both training and dev: {count:,}. A group's training rows are left out "
            "wherever its dev rows are scored."
        )
    if (count := report.test_groups_in_train) and has_groups:
        yield (
            f"Groups in both training and test: {count:,}. The estimated test score is for new "
            "groups, so the test file may score higher."
        )
    if count := report.test_rows_with_unseen_target:
        yield (
            f"Test rows with a target that training never saw: {count:,}. They have "
            f"{format_count(report.unseen_target_count, 'new target')}. Folds by target estimate "
            'the score on those: split = "target", which is the default where most are new.'
        )
    if report.truncated_rows > MAX_TRUNCATED_FRACTION * report.train_row_count:
        yield (
            f"Rows longer than {report.max_tokens} tokens: {report.truncated_rows:,}. The encoders "
            "truncate them; raise max_tokens to keep them whole."
        )


def _list_graph_warnings(report: ValidationReport) -> Iterator[str]:
    if report.graphs and not report.author_count:
        yield "The edges cannot be used, since no training row has an author. Add a user_id column."
        return
    for relation, graph in report.graphs.items():
        if graph.author_coverage < MIN_AUTHOR_COVERAGE:
            yield (
                f"Only {graph.author_coverage:.1%} of authors are in the {relation} graph. Check "
                "that it uses the same ids as the author column."
            )


def _list_split_warnings(corpus: Corpus, duplicate_ids: Array) -> Iterator[str]:
    column = "group" if corpus.group_digest else "author"
    group_ids = compute_group_ids(corpus.train[column], duplicate_ids)
    splitter = Splitter.from_corpus(corpus)
    if len(np.unique(corpus.labels)) == 1:
        yield "The rows have only one class. A model needs rows of at least two."
        return
    for index, name in enumerate(corpus.classes.names):
        group_count = len(np.unique(group_ids[corpus.labels == index]))
        if group_count == 0 and index in corpus.classes.stance_indices:
            yield f"No row is {name}. f-avg averages the two sides, so it cannot pass 0.5."
        elif 0 < group_count < splitter.fold_count:
            yield (
                f"{name} is too small to split: its rows make {format_count(group_count, 'group')} "
                f"by {'group id' if corpus.group_digest else 'author'} and text, so some of the "
                f"{splitter.fold_count} folds will have none. Add rows."
            )
    if (fraction := np.bincount(group_ids).max() / len(group_ids)) > MAX_GROUP_FRACTION:
        yield f"One {column} or text makes up {fraction:.0%} of the rows, so folds will be uneven."
    try:
        splits = splitter.create_splits(corpus, duplicate_ids)
    except UserError as error:
        yield escape_line(str(error))
    else:
        if splits.group_digest:
            yield from _list_group_warnings(corpus, splits)


def _list_group_warnings(corpus: Corpus, splits: DataSplits) -> Iterator[str]:
    if not splits.excluded_indices:
        yield (
            "Splitting by group would leave fewer than two classes to train on, so groups cross "
            "the folds, and new groups may score lower than the estimated test score. Add more "
            "groups."
        )
        return
    if excluded_count := round(np.mean([len(indices) for indices in splits.excluded_indices[1:]])):
        yield (
            f"Rows that share a group or an author with a held-out row: {excluded_count:,} in an "
            "average fold. They do not train in that fold. The final model trains on all rows."
        )
    shares_author = find_linked_rows(corpus.train[["author"]], splits.fold_ids == 0)
    if shares_author[splits.folds[0].train_indices].any():
        yield (
            "The same authors post in most groups, so the folds separate groups but not authors. "
            "New authors may score lower than the estimated test score."
        )
