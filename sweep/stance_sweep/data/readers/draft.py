"""Draft a dataset.toml by reading the data and applying the suggested fixes, repeatedly."""

import textwrap
from dataclasses import dataclass
from pathlib import Path

from stance_sweep.core.formatting import escape_line
from stance_sweep.data.corpus import SourceFile
from stance_sweep.data.readers.corpus_builder import build_corpus
from stance_sweep.data.readers.layout import find_layout
from stance_sweep.data.readers.manifest import find_manifest_path, read_manifest_options
from stance_sweep.data.readers.problems import (
    ManifestOptions,
    Problem,
    apply_fixes,
    collect_errors,
    format_options,
)
from stance_sweep.data.readers.reader import DatasetReader

# A problem with a file's name hides those with its header, then its columns, then its labels.
_MAX_ITERATIONS = 8


@dataclass(frozen=True)
class ManifestDraft:
    """`options` are those of the dataset.toml at `path`, with the fixes of `problems` applied."""

    path: Path
    options: ManifestOptions
    problems: list[Problem]
    sources: list[SourceFile]

    def to_toml(self) -> str:
        messages = [problem.message for problem in self.problems]
        messages += [
            f"Not read in {source.file_name}: {', '.join(source.unread_columns)}."
            for source in self.sources
            if source.unread_columns
        ]
        comments = [
            "Drafted by `stance-sweep check --write`; docs/data.md has every key.",
            "Review each option. To select a candidate column, uncomment its line.",
        ]
        for message in messages:
            message = escape_line(message.removeprefix(f"{self.path.parent}/"))
            comments += textwrap.wrap(message, 98, initial_indent="- ", subsequent_indent="  ")
        preamble = "".join(f"# {comment}\n" for comment in comments)
        return f"{preamble}\n{format_options(self.options, self.problems)}"


def draft_manifest(data_path: Path) -> ManifestDraft:
    path = find_manifest_path(find_layout(data_path, "train").path)
    options = read_manifest_options(path)
    problems: list[Problem] = []
    sources: list[SourceFile] = []
    for _ in range(_MAX_ITERATIONS):
        current: list[Problem] = []
        with collect_errors(current):
            reader = DatasetReader(find_layout(data_path, "train", options))
            build_corpus(reader)
            current = [warning for warning in reader.warnings if warning.fix or warning.choices]
            sources = reader.sources
        # A fix that did not help, such as the placeholder for an encoding, is left to the user.
        applied_fixes = [problem.fix for problem in problems if problem.fix]
        new_problems = [
            problem
            for problem in current
            if problem.fix not in applied_fixes and problem not in problems
        ]
        problems += new_problems
        options = apply_fixes(options, new_problems)
        if not any(problem.fix for problem in new_problems):
            break
    return ManifestDraft(path, options, problems, sources)
