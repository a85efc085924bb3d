"""`auto` on corpora with targets, against logistic regression on TF-IDF."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from harness import parse_arguments, run_cli

from stance_sweep import Study, fit, load_data, predict, score

BASELINE_CONFIG = {"head": "linear", "use_tfidf_unigram": True, "use_tfidf_chargrams": True}
MANIFESTS = {
    "ans": '[columns]\ntext = "s2"\ntarget = "s1"',
    "cstance": '[files]\ntrain = "raw_val_all_onecol.csv"\ntest = "raw_test_all_onecol.csv"',
    "rustance": '[files]\ntrain = "dataset.csv"\n[columns]\ntarget = "Title"',
}


def run_auto(data, workspace, minutes):
    """Return the test predictions of `auto` and of the baseline, if `data` has test posts."""
    output_directory = workspace / f"{data.name}-out"
    result = run_cli(
        "auto", data, "--out", output_directory, "--minutes", minutes, "--workspace", workspace
    )
    selection = Study(f"{data.name}-extended-auto", workspace).confirmation
    print(
        f"{data.name}: {result.seconds / 60:.1f} min, {max(result.memory_gb):.2f} GB; "
        f"estimated test score {selection.expected:.3f}, baseline {selection.baseline:.3f}"
    )
    submission = output_directory / "submission.tsv"
    if not submission.exists():
        return {}
    return {
        "auto": pd.read_csv(submission, sep="\t", names=["id", "label"], dtype=str),
        "TF-IDF": predict(fit(data, BASELINE_CONFIG, workspace), data)[["id", "label"]],
    }


def compute_main_scores(gold, predictions):
    scores = score(gold, predictions)
    return {name: round(scores[name], 3) for name in ("f_avg", "macro_f1") if name in scores}


def benchmark_held_out_targets(source, directory, minutes):
    """Run leave-one-target-out on the training posts of `source`."""
    corpus = load_data(source)
    labels = np.array(corpus.classes.names)[corpus.labels]
    posts = corpus.train[["id", "text", "target"]].assign(label=labels)
    folds = []
    for index, (target, test_posts) in enumerate(posts.groupby("target")):
        data = directory / f"without-{index}"
        data.mkdir(exist_ok=True)
        posts.drop(test_posts.index).to_csv(data / "train.csv", index=False)
        test_posts.drop(columns="label").to_csv(data / "test.csv", index=False)
        systems = run_auto(data, directory / "workspace", minutes)
        folds.append(systems)
        scores = {name: compute_main_scores(test_posts, systems[name]) for name in systems}
        print(f"  {target}:", scores)
    for name in folds[0]:
        predictions = pd.concat([systems[name] for systems in folds])
        print(f"  all, {name}:", compute_main_scores(posts, predictions))


def benchmark_frozen_and_finetuned(data, directory):
    """Fit and predict with one encoder and default hyperparameters, from an empty cache."""
    for family, hyperparameter in (("kernel", "pair"), ("finetune", "backbone")):
        workspace = directory / family
        workspace.mkdir()
        config = workspace / "config.toml"
        config.write_text(f'[space]\nhead = "{family}"\n{hyperparameter} = "deberta"')
        model = workspace / "model"
        labels = workspace / "labels.tsv"
        fit_result = run_cli(
            "fit", data, config, "--out", model, "--no-calibrate", "--workspace", workspace
        )
        predict_result = run_cli("predict", model, data, "--out", labels)
        print(
            f"{family}: fit {fit_result.seconds:.0f} s, predict {predict_result.seconds:.0f} s,",
            compute_main_scores(data, labels),
        )


def benchmark_corpus(source, directory, minutes):
    data = shutil.copytree(source, directory / source.name)
    data.chmod(0o755)
    (data / "dataset.toml").write_text(MANIFESTS.get(source.name, ""))
    for name, predictions in run_auto(data, directory / "workspace", minutes).items():
        print(f"  test, {name}:", compute_main_scores(data, predictions))


def main():
    corpora = "semeval2016 held-out ans cstance rustance finetune"
    arguments = parse_arguments(__doc__, corpora=corpora, minutes=20, keep="")
    data_root = arguments.shared / "data"
    with TemporaryDirectory() as temporary_directory:
        directory = Path(arguments.keep or temporary_directory)
        directory.mkdir(exist_ok=True)
        for name in arguments.corpora.split():
            if name == "held-out":
                benchmark_held_out_targets(data_root / "semeval2016", directory, arguments.minutes)
            elif name == "finetune":
                benchmark_frozen_and_finetuned(data_root / "semeval2016", directory)
            else:
                benchmark_corpus(data_root / name, directory, arguments.minutes)


if __name__ == "__main__":
    main()
