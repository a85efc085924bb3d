"""Commands that fit a final model and apply it."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from stance_sweep.cli.display import print_json, print_lines, print_summary, print_tables
from stance_sweep.cli.options import (
    DataArgument,
    FormatOptions,
    OverwriteOption,
    StudyOptions,
    TrustCodeOption,
    WorkersOption,
)
from stance_sweep.cli.progress import show_progress
from stance_sweep.core.errors import UserError
from stance_sweep.core.output_files import OutputFile
from stance_sweep.reporting.model_notes import (
    UNCALIBRATED_NOTE,
    describe_fitted_model,
    describe_predictions,
)

ModelArgument = Annotated[Path, Argument(metavar="MODEL", help="A directory that fit wrote.")]
PostsArgument = Annotated[
    Path, Argument(metavar="DATA", help="A directory with a test file, or a file.")
]


def fit_model(
    study_options: StudyOptions,
    data_path: DataArgument,
    output_directory: Annotated[Path, Option("--out", help="The model's directory.")],
    config_paths: Annotated[
        list[Path] | None,
        Argument(
            metavar="CONFIG",
            help="Exported configs, which are averaged, or pick.toml. Default: the study's "
            "selected ensemble.",
        ),
    ] = None,
    calibrate: Annotated[
        bool | None,
        Option(
            "--calibrate/--no-calibrate",
            help="Calibrate the probabilities by cross-validation, which the shares command needs. "
            "Default: unless it is slow.",
        ),
    ] = None,
    text_only: Annotated[
        bool,
        Option(
            "--text-only", help="Train without the graph, so that the model holds no account id."
        ),
    ] = False,
    overwrite: OverwriteOption = False,
    worker_count: WorkersOption = None,
) -> None:
    """Train a final model on all labelled rows."""
    from stance_sweep.api.models import fit
    from stance_sweep.reporting.outputs import check_model_output, list_data_inputs
    from stance_sweep.reporting.study_status import list_study_warnings

    config_paths = config_paths or []
    check_model_output(output_directory, overwrite, [*list_data_inputs(data_path), *config_paths])
    study = None if config_paths else study_options.open_study()
    if study:
        check_model_output(output_directory, overwrite, study.list_input_paths())
    with show_progress(resumable=False) as observer:
        model = fit(
            data_path,
            study or config_paths,
            study_options.workspace_directory,
            calibrate=calibrate,
            text_only=text_only,
            workers=worker_count,
            observer=observer,
        )
    model.save(output_directory, overwrite)
    if study:
        leaderboard = study.get_leaderboard()  # read after fit, which may repeat model selection
        print_lines(f"Study {study.name}, on {leaderboard.record.data_title}.")
        if leaderboard.performance_summary and not text_only:
            print_lines(leaderboard.performance_summary.ensemble_line)
        for warning in list_study_warnings(leaderboard):
            print_lines(warning)
    print_lines(*describe_fitted_model(model, output_directory))


def predict_labels(
    model_directory: ModelArgument,
    data_path: PostsArgument,
    output_path: Annotated[
        Path,
        Option(
            "--out",
            help="A table (.csv, .jsonl or .parquet) with probabilities and the input's columns. "
            "Any other name gets a submission: an id, a tab and a label per line.",
        ),
    ],
    semeval: Annotated[
        bool, Option("--semeval", help="Write SemEval's ID, Target, Tweet and Stance.")
    ] = False,
    trust_code: TrustCodeOption = False,
    overwrite: OverwriteOption = False,
) -> None:
    """Label posts with a final model."""
    from stance_sweep import load_model, predict
    from stance_sweep.data.readers.collection import PostCollection
    from stance_sweep.reporting import prediction_files
    from stance_sweep.reporting.outputs import list_data_inputs

    inputs = [model_directory, *list_data_inputs(data_path)]
    output = OutputFile(output_path, "predict", overwrite, inputs)
    is_table = prediction_files.is_table_path(output_path)
    if is_table and semeval:
        raise UserError(
            f"SemEval's format is tab-separated text, unlike {output_path}. End --out in .txt."
        )
    with show_progress(resumable=False) as observer:
        model = load_model(model_directory, trust_code)
        collection = PostCollection.from_data(data_path, model.is_legacy)
        predictions = predict(model, collection, full=is_table, observer=observer)
        if semeval:
            prediction_files.write_semeval(collection.posts, predictions["label"], output)
        else:
            prediction_files.write_predictions(predictions, output)
    print_summary(
        output_path,
        f"Wrote {predictions['label'].count():,} labels to {output_path}.",
        *describe_predictions(predictions),
        *model.performance_summary,
    )
    if is_table and not model.calibration:
        print_summary(output_path, UNCALIBRATED_NOTE)


def estimate_prevalence(
    output_format: FormatOptions,
    model_directory: ModelArgument,
    data_path: PostsArgument,
    by: Annotated[
        list[str] | None,
        Option("--by", help="Also group by this column, or by month. Repeat it for combinations."),
    ] = None,
    per: Annotated[str, Option("--per", help="The unit to count: post or author.")] = "post",
    table_path: Annotated[
        Path | None, Option("--out", help="A table to write: .csv, .jsonl or .parquet.")
    ] = None,
    plot_path: Annotated[
        Path | None, Option("--plot", help="A plot to write: .svg, .png or .pdf.")
    ] = None,
    trust_code: TrustCodeOption = False,
    overwrite: OverwriteOption = False,
) -> None:
    """Estimate class prevalence, corrected for the model's errors."""
    from stance_sweep import load_model, shares
    from stance_sweep.reporting import prevalence_tables
    from stance_sweep.reporting.outputs import list_data_inputs
    from stance_sweep.reporting.prediction_files import check_table_output, write_table

    inputs = [model_directory, *list_data_inputs(data_path)]
    table_output = plot_output = None
    if table_path:
        table_output = check_table_output(table_path, "shares", overwrite, inputs)
    if plot_path:
        prevalence_tables.require_image_suffix(plot_path)
        plot_output = OutputFile(plot_path, "shares", overwrite, inputs)
    with show_progress(resumable=False) as observer:
        model = load_model(model_directory, trust_code)
        prevalence = shares(model, data_path, by, per, observer=observer)
    if table_output:
        write_table(prevalence, table_output)
    if plot_output:
        prevalence_tables.write_plot(prevalence, plot_output)
    if output_format.json:
        print_json(prevalence_tables.to_dict(prevalence))
        return
    print_tables(prevalence_tables.build_prevalence_tables(prevalence), output_format)
    if not output_format.is_markup:
        file_lines = (f"Wrote {path}." for path in (table_path, plot_path) if path)
        print_lines(*describe_predictions(prevalence), *file_lines)
