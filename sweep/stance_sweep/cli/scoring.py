"""Commands that score predictions, and that write predictions to compare with."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from stance_sweep.cli.display import print_json, print_summary, print_tables
from stance_sweep.cli.options import (
    FormatOptions,
    MetricOption,
    MovedDataOption,
    OverwriteOption,
    StudyDataOptions,
    WorkersOption,
    WorkspaceOptions,
)
from stance_sweep.cli.progress import show_progress
from stance_sweep.core.errors import UserError, make_unknown_name_error
from stance_sweep.core.output_files import OutputFile

if TYPE_CHECKING:
    from stance_sweep.analysis.scoring import Comparison
    from stance_sweep.api.study import Study

ByOption = Annotated[
    str | None,
    Option("--by", metavar="COLUMN", help="Also score each value of a column, such as target."),
]


def score_predictions(
    output_format: FormatOptions,
    gold_path: Annotated[
        Path, Argument(metavar="GOLD", help="A labelled file, or a data directory.")
    ],
    prediction_paths: Annotated[
        list[Path],
        Argument(metavar="PREDICTIONS", help="The first is tested against each of the others."),
    ],
    by: ByOption = None,
    metric: MetricOption = None,
) -> None:
    """Score predictions, with intervals and paired tests."""
    from stance_sweep.analysis.system_scoring import score_systems

    _print_comparison(score_systems(gold_path, prediction_paths, by, metric), output_format)


def compare_studies(
    output_format: FormatOptions,
    workspace_options: WorkspaceOptions,
    first_name: Annotated[str, Argument(metavar="A", help="A study.")],
    second_name: Annotated[
        str | None,
        Argument(
            metavar="B",
            help="Another study, or a file of predictions for A's labelled posts. Default: A's "
            "baseline.",
        ),
    ] = None,
    by: ByOption = None,
    metric: MetricOption = None,
    moved_data_path: MovedDataOption = None,
) -> None:
    """Test a study against another study, a file or its baseline."""
    from stance_sweep.api.scoring import build_comparison
    from stance_sweep.storage.catalogue import list_study_names

    study_names = list_study_names(workspace_options.open_named_study(None).store.database)

    def resolve_system(name: str) -> Study | Path:
        if name in study_names:
            return workspace_options.open_named_study(name, moved_data_path)
        if not Path(name).is_file():
            raise make_unknown_name_error("study or file", name, study_names)
        return Path(name)

    first = resolve_system(first_name)
    second = resolve_system(second_name) if second_name else None
    _print_comparison(build_comparison(first, second, by, metric), output_format)


def write_out_of_fold_predictions(
    study_options: StudyDataOptions,
    output_path: Annotated[Path, Option("--out", help="A .csv, .jsonl or .parquet file.")],
    use_baseline: Annotated[
        bool, Option("--baseline", help="Write the baseline's, not the selected ensemble's.")
    ] = False,
    overwrite: OverwriteOption = False,
) -> None:
    """Write the out-of-fold predictions of the labelled posts."""
    from stance_sweep.reporting.post_tables import describe_excluded_rows
    from stance_sweep.reporting.prediction_files import check_table_output, write_table

    study = study_options.open_study()
    output = check_table_output(output_path, "predictions", overwrite, study.list_input_paths())
    out_of_fold_posts = study.load_out_of_fold_posts()
    table = out_of_fold_posts.to_frame(use_baseline)
    write_table(table, output)
    print_summary(
        output_path,
        f"Wrote the out-of-fold predictions for {len(table):,} posts to {output_path}.",
        *describe_excluded_rows(out_of_fold_posts),
    )


def write_baseline_predictions(
    study_options: StudyDataOptions,
    output_path: Annotated[Path, Option("--out", help="A submission or a table, as for predict.")],
    posts_path: Annotated[
        Path | None,
        Argument(metavar="POSTS", help="A file or a directory. Default: the study's test posts."),
    ] = None,
    overwrite: OverwriteOption = False,
    worker_count: WorkersOption = None,
) -> None:
    """Label the test posts with the study's baseline."""
    from stance_sweep import fit_baseline, predict
    from stance_sweep.analysis.performance_summary import describe_ensemble
    from stance_sweep.reporting.outputs import list_data_inputs
    from stance_sweep.reporting.prediction_files import is_table_path, write_predictions

    study = study_options.open_study()
    inputs = [*study.list_input_paths(), *list_data_inputs(posts_path)]
    output = OutputFile(output_path, "baseline", overwrite, inputs)
    out_of_fold_posts = study.load_out_of_fold_posts()
    corpus = out_of_fold_posts.corpus
    if posts_path is None and corpus.test is None:
        raise UserError(f"{corpus.title} has no test posts. Give a file of posts to label.")
    with show_progress(resumable=False) as observer:
        model = fit_baseline(study, workers=worker_count, observer=observer)
    predictions = predict(model, posts_path or corpus, full=is_table_path(output_path))
    write_predictions(predictions, output)
    baseline = out_of_fold_posts.predictions.baseline_ensemble.ensemble
    print_summary(
        output_path,
        f"Baseline of {study.name}: {describe_ensemble(baseline)}.",
        f"Wrote its {predictions['label'].count():,} labels to {output_path}.",
    )


def _print_comparison(comparison: Comparison, output_format: FormatOptions) -> None:
    from stance_sweep.reporting.score_tables import build_score_tables

    if output_format.json:
        print_json(comparison.to_dict())
    else:
        print_tables(build_score_tables(comparison, output_format.is_markup), output_format)
