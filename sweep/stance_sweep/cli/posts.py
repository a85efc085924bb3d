"""Commands that list posts and terms: label errors, discriminative terms and uncertain posts."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from stance_sweep.cli.display import print_json, print_summary, print_table
from stance_sweep.cli.options import (
    JsonOption,
    OverwriteOption,
    StudyDataOptions,
    TrustCodeOption,
    WorkersOption,
)
from stance_sweep.cli.progress import show_progress
from stance_sweep.core.output_files import OutputFile, OutputKind
from stance_sweep.reporting.tables import ResultTable

if TYPE_CHECKING:
    import pandas as pd

    from stance_sweep.api.study import Study


@dataclass(frozen=True)
class RowOutputOptions:
    """Where a command's rows go: to a file, to JSON, or by default to a printed table."""

    output_path: Annotated[
        Path | None, Option("--out", help="Write all rows to a .csv, .jsonl or .parquet file.")
    ] = None
    as_json: JsonOption = False
    overwrite: OverwriteOption = False

    def check_output(
        self, kind: OutputKind, study: Study, other_inputs: Sequence[Path] = ()
    ) -> OutputFile | None:
        """Validate --out, which must not replace the files of `study` or `other_inputs`."""
        from stance_sweep.reporting.prediction_files import check_table_output

        if self.output_path is None:
            return None
        inputs = [*study.list_input_paths(), *other_inputs]
        return check_table_output(self.output_path, kind, self.overwrite, inputs)

    def emit_rows(self, rows: pd.DataFrame, table: ResultTable, output: OutputFile | None) -> None:
        """Write `rows` to `output` if there is one, and print JSON, a summary or `table`."""
        from stance_sweep.reporting.prediction_files import write_table

        if output:
            write_table(rows, output)
        if self.as_json:
            print_json(rows.to_dict("records"))
        elif output:
            print_summary(output.path, f"Wrote {len(rows):,} rows to {output.path}.", *table.notes)
        else:
            print_table(table)


def list_label_errors(
    output_options: RowOutputOptions,
    study_options: StudyDataOptions,
    k: Annotated[int, Option("-k", min=1, help="How many to print. Files and JSON get all.")] = 10,
    include_uncertain: Annotated[
        bool, Option("--all", help="Include the uncertain misclassifications.")
    ] = False,
) -> None:
    """List suspected label errors."""
    from stance_sweep.reporting.post_tables import build_label_errors_table, describe_excluded_rows

    study = study_options.open_study()
    output = output_options.check_output("mistakes", study)
    out_of_fold_posts = study.load_out_of_fold_posts()
    label_errors = out_of_fold_posts.find_label_errors(include_uncertain)
    table = build_label_errors_table(label_errors, k, include_uncertain)
    table.notes.extend(describe_excluded_rows(out_of_fold_posts))
    if k < len(label_errors) and not output:
        table.notes.append("For all of them, add --out mistakes.csv.")
    output_options.emit_rows(label_errors, table, output)


def list_discriminative_terms(
    output_options: RowOutputOptions,
    study_options: StudyDataOptions,
    k: Annotated[int, Option("-k", min=1, help="How many of each kind, for each class.")] = 12,
) -> None:
    """List each class's most discriminative words and accounts."""
    from stance_sweep.reporting.post_tables import build_discriminative_terms_table

    study = study_options.open_study()
    output = output_options.check_output("markers", study)
    terms = study.markers(k)
    output_options.emit_rows(terms, build_discriminative_terms_table(terms), output)


def list_uncertain_posts(
    output_options: RowOutputOptions,
    study_options: StudyDataOptions,
    posts_path: Annotated[
        Path | None,
        Argument(metavar="POSTS", help="Unlabelled posts. Default: the study's test posts."),
    ] = None,
    model_directory: Annotated[
        Path | None,
        Option("--model", help="A directory that fit wrote. Default: train the selected ensemble."),
    ] = None,
    k: Annotated[int, Option("-k", min=1, help="How many posts.")] = 20,
    trust_code: TrustCodeOption = False,
    worker_count: WorkersOption = None,
) -> None:
    """List the posts to label next, by uncertainty sampling."""
    from stance_sweep import label_next, load_model
    from stance_sweep.reporting.outputs import list_data_inputs
    from stance_sweep.reporting.post_tables import build_uncertain_posts_table

    study = study_options.open_study()
    other_inputs = [*list_data_inputs(posts_path), *filter(None, [model_directory])]
    output = output_options.check_output("label-next", study, other_inputs)
    model = load_model(model_directory, trust_code) if model_directory else None
    with show_progress(resumable=False) as observer:
        posts = label_next(study, posts_path, model, k, workers=worker_count, observer=observer)
    output_options.emit_rows(posts, build_uncertain_posts_table(posts), output)
