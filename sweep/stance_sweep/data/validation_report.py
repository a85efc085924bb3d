"""The result of `validate_corpus`, and its text format."""

from collections.abc import Iterator
from dataclasses import dataclass

from stance_sweep.core.formatting import escape_line
from stance_sweep.data.corpus import SourceFile, format_title

_MAX_LISTED_FILES = 50


@dataclass(frozen=True)
class GraphCoverage:
    edge_count: int
    # The fraction of the training authors that have an edge.
    author_coverage: float


@dataclass(frozen=True)
class ValidationReport:
    """Counts cover the training and dev rows, unless their name says otherwise."""

    name: str
    synthetic: bool
    train_row_count: int
    dev_row_count: int
    test_row_count: int
    label_counts: dict[str, int]
    author_count: int
    rows_without_author: int
    one_label_per_author: bool
    group_count: int
    target_count: int
    unseen_target_count: int
    test_rows_with_unseen_target: int
    language: str | None
    node_count: int
    edge_count: int
    graphs: dict[str, GraphCoverage]
    repeated_rows: int
    near_duplicates: int
    conflicting_texts: int
    empty_texts: int
    dev_rows_in_train: int
    dev_authors_in_train: int
    test_rows_in_train: int
    test_authors_in_train: int
    dev_groups_in_train: int
    test_groups_in_train: int
    max_tokens: int
    truncated_rows: int
    files: list[SourceFile]
    unread_files: list[str]
    unread_columns: list[str]
    warnings: list[str]

    def format_summary(self) -> str:
        counts = {
            "test row": self.test_row_count,
            "author": self.author_count,
            "group": self.group_count,
            "edge": self.edge_count,
        }
        items = [f"{self.train_row_count:,} training rows ({self._format_label_counts()})"]
        items += [format_count(count, noun) for noun, count in counts.items() if count]
        return escape_line(f"{format_title(self.name, self.synthetic)}: {', '.join(items)}")

    def format_lines(self) -> list[str]:
        lines = [format_title(self.name, self.synthetic)]
        lines += [f"  {name:<15}{value}" for name, value in self._format_statistics().items()]
        if self.one_label_per_author:
            lines.append("  Each author has one label, so the task is to classify authors.")
        if self.files:
            lines.append("Files")
        for source in self.files:
            lines += _format_source_file(source)
        lines += [f"  {name}: not read" for name in self.unread_files[:_MAX_LISTED_FILES]]
        if (unlisted_count := len(self.unread_files) - _MAX_LISTED_FILES) > 0:
            lines.append(f"  and {unlisted_count:,} more that are not read")
        lines.append("Warnings" if self.warnings else "No warnings")
        lines += [f"  - {warning}" for warning in self.warnings]
        return [escape_line(line) for line in lines]

    def _format_statistics(self) -> dict[str, str]:
        statistics = {
            "training rows": f"{self.train_row_count:,} ({self._format_label_counts()})",
            "test rows": f"{self.test_row_count:,}",
            "authors": f"{self.author_count:,}",
            "groups": f"{self.group_count:,}" if self.group_count else "not given",
            "targets": f"{self.target_count:,}" if self.target_count else "not given",
            "stop words": self.language or "none",
            "truncated rows": f"{self.truncated_rows:,} have more than {self.max_tokens} tokens",
            "edges": f"{self.edge_count:,} between {self.node_count:,} nodes",
        }
        if self.dev_row_count:
            statistics["training rows"] += f", {self.dev_row_count:,} of them from the dev file"
        if self.rows_without_author:
            statistics["authors"] += (
                f"; {format_count(self.rows_without_author, 'row')} without one"
            )
        for relation, graph in self.graphs.items():
            statistics[f"  {relation}"] = (
                f"{graph.edge_count:,}, reaching {graph.author_coverage:.0%} of authors"
            )
        return statistics

    def _format_label_counts(self) -> str:
        # A label that does not start with a letter is quoted, to separate it from its count.
        return ", ".join(
            f"{count:,} {label if label[0].isalpha() else repr(label)}"
            for label, count in self.label_counts.items()
        )


def format_count(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def _format_source_file(source: SourceFile) -> Iterator[str]:
    yield f"  {source.file_name}: {source.role}, {format_count(source.row_count, 'row')}"
    width = min(max(map(len, source.samples), default=0), 30)
    for name, sample in source.samples.items():
        roles = " and ".join(role for role, header in source.columns.items() if header == name)
        yield f"    {name:<{width}}  {roles or 'not read':<13}  {sample}".rstrip()
