import csv

from builders import make_complete_trial, make_study_record
from stance_sweep.analysis.leaderboard import Leaderboard
from stance_sweep.reporting.leaderboard import build_leaderboard_table, format_trials_csv
from stance_sweep.reporting.study_status import get_study_status
from stance_sweep.storage.study_record import RunRecord


def make_leaderboard(trials):
    """Return the leaderboard of a run that requested 3 trials."""
    record = make_study_record(varying=list(trials[0].config.params))
    return Leaderboard("s", record, RunRecord(0, 3, 1, None), trials, None)


def test_leaderboard_table_marks_screened_scores_and_keeps_notes_in_every_format():
    trials = [
        make_complete_trial(0, 0.3, {"hidden": 1, "encoder": "cnn2d"}),
        make_complete_trial(1, 0.5, {"hidden": 2, "encoder": "cnn2d"}, screened=True),
    ]
    table = build_leaderboard_table(make_leaderboard(trials), 10)
    assert table.rows == [["1", "0.500*", "hidden=2"], ["0", "0.300", "hidden=1"]]
    for text in (table.to_markdown(), table.to_latex()):
        assert "All 2 share: encoder = cnn2d." in text
        assert "2 of 3 trials" in text


def test_leaderboard_table_with_several_seeds_ranks_one_row_by_their_mean():
    runs = [(1, 0, 0.9), (1, 1, 0.5), (2, 0, 0.8), (2, 1, 0.7), (2, 2, 0.75)]
    leaderboard = make_leaderboard(
        [
            make_complete_trial(number, score, {"hidden": hidden, "seed": seed})
            for number, (hidden, seed, score) in enumerate(runs)
        ]
    )
    assert build_leaderboard_table(leaderboard, 2).rows == [
        ["2, 3, 4", "3", "0.750 ± 0.050", "hidden=2"],
        ["0, 1", "2", "0.700 ± 0.283", "hidden=1"],
    ]
    best = get_study_status(leaderboard).best
    assert (best["number"], best["seeds"], best["seed_mean"]) == (2, 3, 0.75)


def test_format_trials_csv_escapes_formulas():
    leaderboard = make_leaderboard([make_complete_trial(0, 0.5, {"embedding": "=1+1"})])
    [row] = csv.DictReader(format_trials_csv(leaderboard.ranked_trials).splitlines())
    assert row["embedding"] == "'=1+1"
