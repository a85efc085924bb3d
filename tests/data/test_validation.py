from pathlib import Path

import pytest

from data.samples import make_frame, write_files
from stance_sweep.data.readers.load import build_corpus_from_frame, load_corpus
from stance_sweep.data.splits import Splitter
from stance_sweep.data.validation import validate_corpus

SHARED_DIRECTORY = Path(__file__).parents[3] / "shared" / "data"

PROBLEMATIC_FILES = {
    "train.csv": "user,text,label\na,same,FAVOR\na,Same,FAVOR\nb,same,AGAINST\n"
    "c,one two three,FAVOR\nnan,,NONE\n",
    "dev.csv": "text,label\none two three,FAVOR\n",
    "test.csv": "user,text\nb,new\nz,same\n",
    "friend.csv": "source,target\na,x\n",
    "reply.csv": "source,target\n1,2\n",
    "edges.csv": "source,target\n1,2\n",
}


def test_validate_corpus_counts_and_reports_problems(tmp_path):
    report = validate_corpus(load_corpus(write_files(tmp_path, PROBLEMATIC_FILES)), max_tokens=2)
    assert report.label_counts == {"AGAINST": 1, "FAVOR": 4, "NONE": 1}
    assert (report.train_row_count, report.test_row_count) == (6, 2)
    assert (report.author_count, report.edge_count) == (3, 2)
    assert report.graphs["friend"].author_coverage == pytest.approx(1 / 3, abs=1e-3)
    output = "\n".join(report.format_lines())
    for expected in (
        "edges.csv was not read",
        "Repeated training rows: 1.",
        "Texts with more than one label: 1.",
        "Rows with no text: 1.",
        "Dev rows that repeat a training text: 1.",
        "Test rows that repeat a training text: 1.",
        "Authors in both training and test: 1.",
        "Rows longer than 2 tokens: 2.",
        "Only 0.0% of authors are in the reply graph",
        "NONE is too small to split",
        "train.csv: train, 5 rows\n    user   author         a\n",
        "edges.csv: not read",
    ):
        assert expected in output


def test_validate_corpus_has_no_warnings_on_valid_binary_data(tmp_path):
    rows = "".join(f"text {number},{('pro', 'anti')[number % 2]}\n" for number in range(20))
    report = validate_corpus(
        load_corpus(write_files(tmp_path / "mine", {"train.csv": "text,label\n" + rows}))
    )
    assert report.warnings == []
    assert report.format_summary() == "mine: 20 training rows (10 AGAINST, 10 FAVOR, 0 NONE)"


def test_validation_report_escapes_control_codes():
    report = validate_corpus(build_corpus_from_frame(make_frame(), "red\x1b[31m"))
    assert "\x1b" not in report.format_summary() + "".join(report.format_lines() + report.warnings)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("vaxxstance-es", (2003, 694, 1261, 7697, "es")),
        ("vaxxstance-eu", (1070, 312, 149, 236_734, "eu")),
        ("cic-ca", (5949, 1855, 487, 48_054, "ca")),
        ("semeval2016", (2914, 1249, 0, 0, "en")),
    ],
)
@pytest.mark.slow
def test_validate_corpus_on_open_corpora(name, expected):
    if not (SHARED_DIRECTORY / name).is_dir():
        pytest.skip(f"{name} is not in ../shared/data")
    corpus = load_corpus(SHARED_DIRECTORY / name)
    report = validate_corpus(corpus)
    assert (
        report.train_row_count,
        report.test_row_count,
        report.author_count,
        report.edge_count,
        report.language,
    ) == expected
    for split in Splitter().create_splits(corpus).folds:
        assert len(split.validation_indices) / report.train_row_count == pytest.approx(
            0.2, abs=0.03
        )
