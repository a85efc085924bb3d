"""The `--json` documents that are built from dataclasses.

Every key is a string literal, so renaming an attribute cannot change the output.
tests/cli/output_keys.json lists the keys of every command.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stance_sweep.analysis.ablation import Ablation
    from stance_sweep.data.validation_report import ValidationReport
    from stance_sweep.ensemble.selection_result import SelectionResult
    from stance_sweep.reporting.main_effects import MainEffects
    from stance_sweep.reporting.study_status import StudyStatus
    from stance_sweep.storage.study_record import StudyRecord
    from stance_sweep.workflows.paper import PaperTable

type JsonObject = dict[str, Any]


def serialize_data_check(
    check: ValidationReport, vector_coverage: Mapping[str, float]
) -> JsonObject:
    """Return the document of `check --json`. `vector_coverage` is keyed by embedding name."""
    return {
        "name": check.name,
        "synthetic": check.synthetic,
        "train_rows": check.train_row_count,
        "dev_rows": check.dev_row_count,
        "test_rows": check.test_row_count,
        "labels": check.label_counts,
        "authors": check.author_count,
        "rows_without_author": check.rows_without_author,
        "one_label_per_author": check.one_label_per_author,
        "groups": check.group_count,
        "targets": check.target_count,
        "unseen_targets": check.unseen_target_count,
        "test_rows_with_unseen_target": check.test_rows_with_unseen_target,
        "language": check.language,
        "nodes": check.node_count,
        "edges": check.edge_count,
        "graphs": {
            relation: {"edges": graph.edge_count, "author_share": graph.author_coverage}
            for relation, graph in check.graphs.items()
        },
        "repeated_rows": check.repeated_rows,
        "near_copies": check.near_duplicates,
        "conflicting_texts": check.conflicting_texts,
        "empty_texts": check.empty_texts,
        "dev_rows_in_train": check.dev_rows_in_train,
        "dev_authors_in_train": check.dev_authors_in_train,
        "test_rows_in_train": check.test_rows_in_train,
        "test_authors_in_train": check.test_authors_in_train,
        "dev_groups_in_train": check.dev_groups_in_train,
        "test_groups_in_train": check.test_groups_in_train,
        "max_tokens": check.max_tokens,
        "rows_cut": check.truncated_rows,
        "files": [
            {
                "role": source.role,
                "file": source.file_name,
                "rows": source.row_count,
                "columns": source.columns,
                "samples": source.samples,
            }
            for source in check.files
        ],
        "unread_files": check.unread_files,
        "unread_columns": check.unread_columns,
        "warnings": check.warnings,
        "vector_coverage": dict(vector_coverage),
    }


def serialize_status(status: StudyStatus) -> JsonObject:
    """Return the document of `status --json`."""
    return {
        "study": status.study,
        "data": status.data,
        "metric": status.metric,
        "target": status.target,
        "counts": status.counts,
        "screened": status.screened,
        "best": status.best,
        "seconds_left": status.seconds_left,
        "failures": status.failures,
        "tracebacks": status.tracebacks,
        "warnings": status.warnings,
    }


def serialize_selection(selection: SelectionResult, record: StudyRecord) -> JsonObject:
    """Return the document of `confirm --json`. `record` is that of the selection's study."""
    return {
        "metric": record.metric_name,
        "expected": selection.expected,
        "interval": selection.interval,
        **{f"expected_{name}": score for name, score in selection.scores.items()},
        "pick": selection.pick.to_dict(),
        "ranking": [
            {
                "number": candidate.number,
                "score": candidate.score,
                "interval": candidate.interval,
                "validation_score": candidate.validation_score,
                "tied": candidate.tied,
                "weight": candidate.weight,
                "epochs": candidate.epochs,
            }
            for candidate in selection.ranking
        ],
        "trials_seen": selection.trials_seen,
        "confusion": selection.confusion,
        "mistakes": selection.mistakes,
        "baseline_name": selection.baseline_name,
        "baseline": selection.baseline,
        "gain": selection.gain,
        "gain_interval": selection.gain_interval,
        "verdict": selection.verdict,
        "without_edges": selection.without_edges,
        "alone": selection.alone,
        "rows": selection.rows,
        "test_rows": selection.test_rows,
        "ranked_by_dev": selection.ranked_by_dev,
        "complete": selection.complete,
        "unfinished": [
            {"kind": work.kind, "reason": work.reason, "next_step": work.next_step}
            for work in selection.unfinished
        ],
        "default_candidates": selection.uses_default_candidates,
        "split_warning": record.split_warning,
        "notes": selection.notes,
    }


def serialize_main_effects(main_effects: MainEffects) -> JsonObject:
    """Return the document of `effects --json`, without the `ablation` key of `--ablate`."""
    return {
        "effects": [
            {
                "setting": effect.setting,
                "value": effect.value,
                "baseline": effect.baseline,
                "change": effect.change,
                "interval": effect.interval,
                "trials": effect.trials,
                "matters": effect.matters,
            }
            for effect in main_effects.effects
        ],
        "expected_best": main_effects.expected_best,
        "more_trials": main_effects.more_trials,
        "error_rate": main_effects.error_rate,
        "notes": main_effects.notes,
    }


def serialize_ablation(ablation: Ablation) -> JsonObject:
    """Return one entry of `ablation` in `effects --ablate --json`."""
    return {
        "without": ablation.without,
        "score": ablation.score,
        "f_avg": ablation.f_avg,
        "worth": ablation.worth,
        "interval": ablation.interval,
        "epochs": ablation.epochs,
    }


def serialize_paper_table(table: PaperTable) -> JsonObject:
    """Return one entry of `paper --json`."""
    return {
        "title": table.title,
        "rows": [
            {
                "system": row.system,
                "eval_accuracy": row.eval_accuracy,
                "eval_f_avg": row.eval_f_avg,
                "test_80": row.test_80,
                "test_100": row.test_100,
                "stand_in": row.stand_in,
            }
            for row in table.rows
        ],
        "notes": table.notes,
    }
