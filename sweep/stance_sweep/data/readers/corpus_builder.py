"""Build a Corpus, the posts to predict, or a graph from the tables of a DatasetReader."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from stance_sweep.core.classes import STANCES, Classes
from stance_sweep.core.errors import UserError
from stance_sweep.data.corpus import RELATIONS, Corpus, Interactions
from stance_sweep.data.language import NO_LANGUAGE, detect_language, get_stop_words
from stance_sweep.data.readers import labels
from stance_sweep.data.readers.edges import canonicalize_names, parse_edges
from stance_sweep.data.readers.label_leakage import find_leaking_columns
from stance_sweep.data.readers.layout import infer_role_from_name, list_data_files
from stance_sweep.data.readers.posts import (
    SideFile,
    make_empty_column,
    mark_lost_texts,
    parse_posts,
)
from stance_sweep.data.readers.problems import MANIFEST_NAME, DataError, Problem, collect_errors
from stance_sweep.data.readers.reader import DatasetReader, select_split
from stance_sweep.data.readers.schema import SPLIT_NAMES, has_keyword
from stance_sweep.data.readers.table import Table

# Tweets come first, because they can supply the author that the user file is keyed by.
_SIDE_FILE_KEYS = {"tweets": "id", "users": "author"}


def build_corpus(reader: DatasetReader) -> Corpus:
    """Read every file before raising, so that one DataError reports all the problems."""
    layout = reader.layout
    errors: list[Problem] = []
    for role in (*SPLIT_NAMES, *_SIDE_FILE_KEYS):
        with collect_errors(errors):
            reader.read_tables(role)
    side_files = []
    with collect_errors(errors):
        side_files = _read_side_files(reader)
    with collect_errors(errors):
        train, classes = _build_labelled_posts(
            reader.read_split("train"), reader.read_split("dev"), side_files=side_files
        )
    with collect_errors(errors):
        test_frames = [parse_posts(table, side_files) for table in reader.read_test_tables()]
    with collect_errors(errors):
        interactions = build_graph(reader)
    if errors:
        raise DataError(*errors)
    _warn_about_test_files(reader, classes, has_test_posts=bool(test_frames))
    name = layout.path.name.split(".")[0]
    if layout.path.is_dir():
        name = layout.path.resolve().name
        reader.require_declared_names()
    unread_files = _warn_about_unread_files(reader)
    corpus = Corpus(
        name or "data",
        train,
        pd.concat(test_frames, ignore_index=True) if test_frames else None,
        interactions,
        synthetic=layout.manifest.synthetic,
        classes=classes,
        path=str(layout.path.absolute()),
        sources=tuple(reader.sources),
        unread_files=unread_files,
    )
    return _finalize_corpus(corpus, reader.warnings, layout.manifest.language)


def build_corpus_from_table(table: Table, name: str, classes: Classes | None) -> Corpus:
    """Build a Corpus from a DataFrame's `table`, whose split column may mark dev and test rows."""
    train_table, dev_table, test_table = (select_split(table, split) for split in SPLIT_NAMES)
    train, classes = _build_labelled_posts(
        [train_table] if train_table else [], [dev_table] if dev_table else [], classes
    )
    test = parse_posts(test_table).reset_index(drop=True) if test_table else None
    corpus = Corpus(name, train, test, classes=classes, sources=(table.to_source_file("train"),))
    return _finalize_corpus(corpus, table.warnings, None)


def build_prediction_posts(reader: DatasetReader) -> tuple[pd.DataFrame, Interactions]:
    """Return the posts of `reader.read_prediction_tables()`, and the graph."""
    tables = reader.read_prediction_tables()
    if not tables:
        reader.layout.require_files("test")
    side_files = _read_side_files(reader)
    interactions = build_graph(reader)
    posts = pd.concat([parse_posts(table, side_files) for table in tables], ignore_index=True)
    [posts] = _canonicalize_authors([posts], interactions)
    return posts, interactions


def build_graph(reader: DatasetReader) -> Interactions:
    graphs: list[Interactions] = []
    errors: list[Problem] = []
    for relation in RELATIONS:
        with collect_errors(errors):
            for table in reader.read_tables(relation):
                graphs.append(parse_edges(relation, table))
                if table.cells.empty:
                    reader.add_warning(f"{table.file_name} has no rows.")
                if dropped_count := len(table.cells) - graphs[-1].edge_count:
                    reader.add_warning(
                        f"{table.file_name}: rows left out for a missing endpoint or weight 0: "
                        f"{dropped_count:,}."
                    )
    if errors:
        raise DataError(*errors)
    return Interactions.merge_graphs(graphs, rename_nodes=lambda ids: canonicalize_names(ids, ids))


def _read_side_files(reader: DatasetReader) -> list[SideFile]:
    return [
        SideFile.from_table(table, key)
        for role, key in _SIDE_FILE_KEYS.items()
        for table in reader.read_tables(role)
    ]


def _build_labelled_posts(
    train_tables: list[Table],
    dev_tables: list[Table],
    classes: Classes | None = None,
    side_files: Sequence[SideFile] = (),
) -> tuple[pd.DataFrame, Classes]:
    if not train_tables:
        raise UserError("the split column leaves no row for training. Mark some rows as train.")
    tables = train_tables + dev_tables
    classes = labels.infer_training_classes(tables, classes)
    frames: list[pd.DataFrame] = []
    errors: list[Problem] = []
    for table in tables:
        with collect_errors(errors):
            frames.append(_parse_labelled_posts(table, classes, side_files, table in dev_tables))
    if errors:
        raise DataError(*errors)
    return pd.concat(frames, ignore_index=True), classes


def _parse_labelled_posts(
    table: Table, classes: Classes, side_files: Sequence[SideFile], is_dev: bool
) -> pd.DataFrame:
    """Return the rows of `table` that have a label and a text, and warn about the others."""
    class_indices = labels.encode_labels(table, classes)
    posts = parse_posts(table, side_files).loc[class_indices.index]
    is_lost = mark_lost_texts(table, posts)
    if is_lost.any():
        example = table.cells["text"][is_lost.idxmax()][:60]
        message = (
            f"{table.file_name}: rows with no text, only a placeholder such as {example!r}, are "
            f"left out: {is_lost.sum():,}."
        )
        if is_lost.all() and not is_dev:
            raise UserError(f"{message} No row remains. Add the texts.")
        table.warnings.append(Problem(message))
    if skipped_count := len(table.cells) - len(class_indices):
        message = f"{table.file_name}: rows left out for their label: {skipped_count:,}."
        table.warnings.append(Problem(message))
    return posts.assign(label=class_indices, dev=is_dev)[~is_lost]


def _finalize_corpus(corpus: Corpus, problems: list[Problem], language: str | None) -> Corpus:
    """Add warnings and stop words to `corpus`, and clear the columns that leak the label."""
    frames = [corpus.train] if corpus.test is None else [corpus.train, corpus.test]
    train, *test_frames = _canonicalize_authors(frames, corpus.interactions)
    warnings = list(dict.fromkeys(map(str, problems)))
    if corpus.classes != STANCES:
        warnings.append(f"The labels are used as they are: {', '.join(corpus.classes.names)}.")
    for name in find_leaking_columns(train):
        train = train.assign(**{name: make_empty_column(name, train.index)})
        hint = " It should contain the topic." if name == "target" else ""
        warnings.append(f"The {name} column leaks the label, so it is not used.{hint}")
    # "none" disables stop words only. The encoders still need the language of the texts.
    has_stop_words = language != NO_LANGUAGE
    if not language or not has_stop_words:
        language = detect_language(train["text"])
    return replace(
        corpus,
        train=train,
        test=test_frames[0] if test_frames else None,
        warnings=tuple(warnings),
        language=language,
        stop_words=get_stop_words(language if has_stop_words else None),
    )


def _canonicalize_authors(frames: list[pd.DataFrame], graph: Interactions) -> list[pd.DataFrame]:
    """Give each author one spelling. That of `graph` wins, as it is also there at prediction."""
    references = [graph.nodes.to_series(), *(posts["author"] for posts in frames)]
    return [
        posts.assign(author=canonicalize_names(posts["author"], *references)) for posts in frames
    ]


def _warn_about_test_files(reader: DatasetReader, classes: Classes, has_test_posts: bool) -> None:
    """Report invalid gold labels as warnings only, since a sweep does not use them."""
    errors: list[Problem] = []
    with collect_errors(errors):
        if tables := reader.read_gold_tables():
            labels.build_label_frame(tables, labels.infer_classes(tables, classes))
    for error in errors:
        reader.add_warning(f"The test labels cannot be scored yet. {error.message}")
    if not has_test_posts and (files := reader.layout.files_by_role.get("gold")):
        reader.add_warning(
            f"{files[0].name} has no test file to go with it. If it contains the texts too, name "
            f"it as `test` under [files] in {MANIFEST_NAME}."
        )
    if reader.read_tables("test") and any(
        select_split(table, "test") for table in reader.read_tables("train")
    ):
        reader.add_warning(
            "The training file's test rows are left out, since there is a test file."
        )


def _warn_about_unread_files(reader: DatasetReader) -> tuple[str, ...]:
    """Warn about the unread files that look like data. Return the names of all unread entries."""
    layout = reader.layout
    unused_files = layout.list_unused_files()
    data_files = list_data_files(layout.path) if unused_files else []
    has_edge_files = not layout.files_by_role.keys().isdisjoint(RELATIONS)
    for file in unused_files:
        if file in data_files or (file.suffix and infer_role_from_name(file) in RELATIONS):
            is_graph = has_keyword(file.name, "edges edgelist graph network") and file in data_files
            message = f"{file.name} was not read. If it is data, give it a role under [files]."
            fix = {"files": {"friend": file.name}} if is_graph and not has_edge_files else {}
            reader.warnings.append(Problem(message, fix))
    return tuple(f"{file.name}/" if file.is_dir() else file.name for file in unused_files)
