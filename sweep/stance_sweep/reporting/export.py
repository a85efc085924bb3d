"""Export of the top trials and the selected ensemble as TOML config files."""

import tomllib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomli_w

from stance_sweep.analysis.leaderboard import Leaderboard, RankedTrial
from stance_sweep.core.arrays import compute_digest
from stance_sweep.core.format_versions import CONFIG_FORMAT
from stance_sweep.core.output_files import (
    check_writable_path,
    make_foreign_file_error,
    open_atomic_file,
)

ENSEMBLE_FILE_NAME = "pick.toml"
_TRIAL_FILE_PATTERN = "[0-9]*-trial-*.toml"
_HEADING = "# For {commands}. [trial] says where this came from; it is not read.\n"
# Each export holds its own checksum, so that the directory has only configs. Existing exports are
# recognized by this exact text.
_CHECKSUM_PREFIX = "\n# Once edited, this file is safe from later exports: "


def export_configs(
    leaderboard: Leaderboard,
    ranked_trials: Sequence[RankedTrial],
    directory: Path,
    overwrite: bool,
    inputs: Sequence[Path] = (),
) -> list[Path]:
    """Write `ranked_trials` and the selected ensemble to `directory`, and return their paths.

    File names sort by rank. Earlier exports of this study are deleted, unless the user edited or
    renamed them. Other files are replaced only with `overwrite`, and `inputs` never.
    """
    study_name = leaderboard.study_name
    contents = {
        directory / file_name: text
        for file_name, text in _format_files(leaderboard, ranked_trials).items()
    }
    source_studies = {
        path: _read_source_study(path) for path in directory.glob("*.toml") if path.is_file()
    }
    for path in contents:
        check_writable_path(path, inputs)
        if path in source_studies and source_studies[path] is None and not overwrite:
            raise make_foreign_file_error(path)
    for path, text in contents.items():
        with open_atomic_file(path) as file:
            file.write(f"{text}{_CHECKSUM_PREFIX}{compute_digest(study_name, text)}\n")
    for path, source_study in source_studies.items():
        if source_study == study_name and path not in contents and path.match(_TRIAL_FILE_PATTERN):
            path.unlink()
    return list(contents)


def _format_files(leaderboard: Leaderboard, ranked_trials: Sequence[RankedTrial]) -> dict[str, str]:
    """Return the text of each file, without its checksum, by file name."""
    record = leaderboard.record
    common = {
        "format": CONFIG_FORMAT,
        "metric": record.metric_name,
        **record.get_declaration_tables(),
    }
    origin = {"study": leaderboard.study_name, "data": record.data_title}
    rank_width = max(2, len(str(len(ranked_trials))))
    files = {}
    for rank, entry in enumerate(ranked_trials, 1):
        metadata = entry.to_dict()
        document = common | {"space": metadata.pop("params")}
        suffix = "-screened" if entry.trial.screened and not entry.confirmed else ""
        file_name = f"{rank:0{rank_width}}-trial-{entry.trial.number}{suffix}.toml"
        files[file_name] = _format_config("run --space and fit", document, origin | metadata)
    if selection := leaderboard.selection:
        metadata = {
            "expected": selection.expected,
            "complete": selection.complete,
            "without_edges": selection.without_edges,
            "alone": selection.alone,
        }
        document = common | selection.pick.to_dict()
        files[ENSEMBLE_FILE_NAME] = _format_config("fit", document, origin | metadata)
    return files


def _format_config(commands: str, document: dict[str, Any], metadata: dict[str, Any]) -> str:
    """Return `document` as TOML for use with `commands`, with `metadata` in a [trial] table."""
    trial_table = {key: value for key, value in metadata.items() if value is not None}
    return _HEADING.format(commands=commands) + tomli_w.dumps(document | {"trial": trial_table})


def _read_source_study(path: Path) -> str | None:
    """Return the name of the study that exported `path`, or None if it is no unedited export."""
    with suppress(ValueError, KeyError, TypeError):
        text, _, checksum = path.read_bytes().decode().rpartition(_CHECKSUM_PREFIX)
        study_name = tomllib.loads(text)["trial"]["study"]
        return study_name if checksum.strip() == compute_digest(study_name, text) else None
    return None
