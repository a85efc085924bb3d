"""Commands that read a study."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

from stance_sweep.cli.display import (
    print_json,
    print_lines,
    print_summary,
    print_table,
    print_tables,
)
from stance_sweep.cli.options import (
    FormatOptions,
    JsonOption,
    OverwriteOption,
    StudyDataOptions,
    StudyOptions,
    TrustCodeOption,
    WorkersOption,
    WorkspaceOptions,
)
from stance_sweep.cli.progress import show_progress
from stance_sweep.core.formatting import sanitize_file_name
from stance_sweep.core.output_files import OutputFile
from stance_sweep.reporting.json_output import (
    serialize_ablation,
    serialize_main_effects,
    serialize_status,
)

TrialCountOption = Annotated[int, Option("-k", min=1, help="The number of top trials.")]


@dataclass(frozen=True)
class CsvFormatOptions(FormatOptions):
    csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False


def list_studies(workspace_options: WorkspaceOptions, as_json: JsonOption = False) -> None:
    """List the studies and their estimated test scores."""
    from stance_sweep.reporting.study_list import build_studies_table, list_study_rows

    rows = list_study_rows(workspace_options.to_workspace())
    if as_json:
        print_json(rows)
    elif rows:
        print_table(build_studies_table(rows))
    else:
        print_lines("No study yet. Start one: stance-sweep run DATA")


def show_status(study_options: StudyOptions, as_json: JsonOption = False) -> None:
    """Show a sweep's progress, best trial and failures."""
    from stance_sweep.reporting.status_text import describe_status

    status = study_options.open_study().status()
    if as_json:
        print_json(serialize_status(status))
    else:
        print_lines(*describe_status(status))


def list_top_trials(
    output_format: CsvFormatOptions,
    study_options: StudyOptions,
    k: TrialCountOption = 10,
    include_all: Annotated[bool, Option("--all", help="List every complete trial.")] = False,
) -> None:
    """List the best trials."""
    from stance_sweep.reporting.leaderboard import build_leaderboard_table, format_trials_csv

    leaderboard = study_options.open_study().get_leaderboard()
    row_count = None if include_all else k
    ranked_trials = leaderboard.ranked_trials[:row_count]
    if output_format.json:
        print_json([ranked_trial.to_dict() for ranked_trial in ranked_trials])
    elif output_format.csv:
        print_lines(format_trials_csv(ranked_trials).rstrip("\n"))
    else:
        table = build_leaderboard_table(leaderboard, row_count)
        if summary := leaderboard.performance_summary:
            table.notes.extend([summary.ensemble_line, summary.estimate_line])
            table.notes.extend(summary.caveat_lines)
            table.notes.extend(summary.unfinished_lines)
            table.notes.extend(summary.baseline_lines)
        print_tables([table], output_format)


def show_main_effects(
    study_options: StudyDataOptions,
    ablate: Annotated[
        bool, Option("--ablate", help="Also cross-validate the best trial without each input.")
    ] = False,
    as_json: JsonOption = False,
    worker_count: WorkersOption = None,
) -> None:
    """Estimate each hyperparameter's main effect on the score."""
    from stance_sweep.reporting.main_effects import build_ablation_table, build_main_effects_table

    study = study_options.open_study()
    main_effects = study.effects()
    document = serialize_main_effects(main_effects)
    tables = [build_main_effects_table(main_effects, study.record)]
    if ablate:
        with show_progress() as observer:
            best_trial, ablations = study.ablate(worker_count, observer)
        document["ablation"] = [serialize_ablation(ablation) for ablation in ablations]
        tables.append(build_ablation_table(best_trial.number, ablations, study.record))
    if as_json:
        print_json(document)
    else:
        print_tables(tables, FormatOptions())
        print_lines("", f"Would more trials help? {main_effects.more_trials}")


def export_configs(
    study_options: StudyOptions,
    k: TrialCountOption = 5,
    output_directory: Annotated[
        Path | None, Option("--out", help="Default: exports/STUDY in the workspace.")
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Write the top trials and the selected ensemble as TOML."""
    from stance_sweep.reporting.leaderboard import describe_ranking
    from stance_sweep.reporting.study_status import list_study_warnings

    study = study_options.open_study()
    default_directory = (
        study_options.workspace_directory / "exports" / sanitize_file_name(study.name)
    )
    paths = study.export(output_directory or default_directory, k, overwrite)
    leaderboard = study.get_leaderboard()
    print_lines(describe_ranking(leaderboard), *list_study_warnings(leaderboard), *map(str, paths))


def write_report(
    study_options: StudyDataOptions,
    output_path: Annotated[
        Path | None, Option("--out", help="Default: report.html in the workspace.")
    ] = None,
    model_directory: Annotated[
        Path | None,
        Option("--model", help="A directory that fit wrote, to list the posts to label next."),
    ] = None,
    trust_code: TrustCodeOption = False,
    overwrite: OverwriteOption = False,
) -> None:
    """Write the results as one self-contained HTML page."""
    output_path = output_path or study_options.workspace_directory / "report.html"
    study = study_options.open_study()
    predictions = None
    if model_directory:
        from stance_sweep import load_model, predict

        # Validate the path before predicting, and protect the model's files too.
        OutputFile(output_path, "report", overwrite, [*study.list_input_paths(), model_directory])
        predictions = predict(load_model(model_directory, trust_code), study.corpus())
    study.report(output_path, overwrite, predictions)
    print_summary(output_path, f"Wrote {output_path}.")


def show_methods(study_options: StudyDataOptions) -> None:
    """Print a methods paragraph and its references."""
    print_lines(str(study_options.open_study().methods()))


def serve_dashboard(
    study_options: StudyOptions,
    port: Annotated[int, Option("--port", min=0, max=65535, help="0 takes a free one.")] = 8080,
) -> None:
    """Serve optuna-dashboard on 127.0.0.1 until Ctrl-C."""
    from stance_sweep.storage import dashboard

    store = study_options.open_study().store
    dashboard.serve_dashboard(store, port, lambda url: print(url, flush=True))
