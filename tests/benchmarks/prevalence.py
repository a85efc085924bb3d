"""The accuracy of class prevalence and calibration on new authors, and memory on many posts.

prevalence   held-out authors, resampled to 10% to 70% AGAINST: error and interval coverage
calibration  the calibration error on held-out authors, before and after calibration
posts        the peak memory of `predict` and `shares` on that many synthetic posts
"""

import os
import subprocess
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from harness import enable_in_process_workers, parse_arguments, select_posts

from stance_sweep import fit, load_data, sweep
from stance_sweep.analysis.quantifier import Quantifier
from stance_sweep.core.authorship import Authorship
from stance_sweep.data.demo.writer import write_demo
from stance_sweep.data.splits import Splitter
from stance_sweep.ensemble.selected_ensemble import normalize_sum

TEXT_CONFIG = {"head": "linear", "use_tfidf_unigram": True, "use_tfidf_chargrams": True}
# Text, the graph and other posts, in four trials.
SOCIAL_SPACE = TEXT_CONFIG | {
    "head": ["kernel", "linear"],
    "graph": "deepwalk",
    "graph_weight": 0.7,
    "accounts": 0.7,
    "account_axes": 0.55,
    "edgeless_text": 0.55,
    "other_posts": [1.2, 0],
    "other_posts_axes": 0.7,
}
# The model "auto" differs from "pick" in that `fit` sees the unlabelled test posts.
SPACES = {"pick": SOCIAL_SPACE, "auto": SOCIAL_SPACE}
PREVALENCES = np.linspace(0.1, 0.7, 7)
DRAWS_PER_PREVALENCE = 20
MAX_SAMPLING_RATE = 0.8
CHUNK_SIZE = 50_000


def iter_fold_models(corpus, arguments):
    """Yield each model's name, the model, and the held-out posts and labels, for each fold."""
    splitters = (
        Splitter("author", int(seed), arguments.folds) for seed in arguments.seeds.split(",")
    )
    for split in (fold for splitter in splitters for fold in splitter.create_splits(corpus).folds):
        training_posts = select_posts(corpus, split.train_indices)
        labelled_test_posts = select_posts(corpus, split.validation_indices)
        test_posts = labelled_test_posts.drop(columns=["label", "dev"])
        for model_name in arguments.models.split(","):
            is_auto = model_name == "auto"
            training = replace(corpus, train=training_posts, test=test_posts if is_auto else None)
            source = TEXT_CONFIG
            if space := SPACES.get(model_name):
                study = f"{corpus.name}-{training.digest}{'-auto' if is_auto else ''}"
                source = sweep(
                    training, space, 4, study=study, workspace=arguments.workspace, exact=True
                )
            model = fit(training, source, arguments.workspace, workers=1)
            yield model_name, model, test_posts, labelled_test_posts["label"].to_numpy(int)


def iter_resampled_indices(posts, gold, rng):
    """Yield the row indices of samples of authors, without replacement, at each of `PREVALENCES`.

    Authors with a majority of AGAINST posts are sampled at one rate, and the others at another.
    """
    authors = Authorship.from_posts(posts).codes
    post_counts = np.bincount(authors)
    against_counts = np.bincount(authors, gold == 0)
    is_against = against_counts > post_counts / 2
    for prevalence in PREVALENCES.repeat(DRAWS_PER_PREVALENCE):
        surplus = against_counts - prevalence * post_counts
        rate_ratio = -surplus[~is_against].sum() / surplus[is_against].sum()
        rates = MAX_SAMPLING_RATE * np.where(is_against, rate_ratio, 1) / max(rate_ratio, 1)
        yield np.flatnonzero((rng.random(len(post_counts)) < rates)[authors])


def measure_prevalence_errors(model, posts, edges, gold):
    """Return the mean errors. The oracle has the true prior, so its error is sampling variance."""
    predictions = model.predict_posts(posts, edges)
    quantifier = Quantifier(model.calibration, posts, predictions, per_author=False)
    ratios = predictions.probabilities / np.bincount(model.calibration.rows.gold)
    results = []
    for indices in iter_resampled_indices(posts, gold, np.random.default_rng(0)):
        estimate = quantifier.estimate_prevalence(indices, model.classes.names).iloc[0]
        actual = (gold[indices] == 0).mean()
        oracle_posteriors = normalize_sum(ratios[indices] * np.bincount(gold[indices], minlength=3))
        results.append(
            {
                "counted": abs(estimate["counted"] - actual),
                "reported": abs(estimate["share"] - actual),
                "oracle": abs(oracle_posteriors[:, 0].mean() - actual),
                "coverage": estimate["low"] <= actual <= estimate["high"],
                "width": estimate["high"] - estimate["low"],
            }
        )
    return pd.DataFrame(results).mean()


def format_calibration_error(probabilities, gold):
    """Format the expected calibration error of the most probable class, with ten bins."""
    confidences = probabilities.max(1)
    is_correct = probabilities.argmax(1) == gold
    bins = (confidences * 10).astype(int).clip(0, 9)
    gaps = np.bincount(bins, confidences - is_correct) / len(gold)
    return f"{abs(gaps).sum():.3f} (overconfidence {gaps.sum():+.3f})"


def benchmark_accuracy(corpus, arguments):
    edges = corpus.interactions
    folds_by_model = defaultdict(list)
    for model_name, model, posts, gold in iter_fold_models(corpus, arguments):
        uncalibrated = replace(model, calibration=None).predict_probabilities(posts, edges)
        calibrated = model.predict_probabilities(posts, edges)
        errors = measure_prevalence_errors(model, posts, edges, gold)
        folds_by_model[model_name].append((errors, uncalibrated, calibrated, gold))
    for model_name, folds in folds_by_model.items():
        fold_errors, *arrays = zip(*folds, strict=True)
        uncalibrated, calibrated, gold = map(np.concatenate, arrays)
        errors = pd.DataFrame(fold_errors).mean()
        by_fold = ", ".join(f"{fold.counted:.3f} to {fold.reported:.3f}" for fold in fold_errors)
        print(
            f"{corpus.name}, {model_name}: the error is {errors.counted:.3f} for "
            f"classify-and-count and {errors.reported:.3f} for shares "
            f"(oracle {errors.oracle:.3f}); "
            f"intervals {errors.width:.2f} wide cover {errors.coverage:.1%}\n"
            f"  by fold: {by_fold}\n"
            f"  calibration error {format_calibration_error(uncalibrated, gold)} before, "
            f"{format_calibration_error(calibrated, gold)} after"
        )


def write_synthetic_posts(path, corpus, post_count):
    """Write texts sampled from `corpus`, each with an emoji and a unique word."""
    rng = np.random.default_rng(0)
    for start in range(0, post_count, CHUNK_SIZE):
        ids = np.arange(start, min(start + CHUNK_SIZE, post_count))
        texts = corpus.train["text"].sample(len(ids), replace=True, random_state=rng).array
        timestamps = 1_577_836_800 + rng.integers(365 * 86_400, size=len(ids))
        columns = {
            "tweet_id": 10**18 + ids,
            "user_id": rng.integers(post_count // 5, size=len(ids)),
            "text": texts + ", 💉 w" + pd.array(ids, "str"),
            "created_at": pd.to_datetime(timestamps, unit="s"),
            "region": ids % 20,
        }
        pd.DataFrame(columns).to_csv(path, mode="a", header=start == 0, index=False)


def benchmark_memory(post_count, directory):
    write_demo(directory / "demo")
    corpus = load_data(directory / "demo")
    model_directory = directory / "model"
    fit(corpus, TEXT_CONFIG | {"use_tfidf_chargrams": False}, directory).save(model_directory)
    posts_path = directory / "posts.csv"
    write_synthetic_posts(posts_path, corpus, post_count)
    print(f"{post_count:,} synthetic posts, {posts_path.stat().st_size / 1e6:.0f} MB")
    commands = {"predict": ("--out", directory / "p.csv"), "shares": ("--by", "month")}
    for name, options in commands.items():
        command = [
            sys.executable,
            "-m",
            "stance_sweep",
            name,
            model_directory,
            posts_path,
            *options,
        ]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        assert status == 0
        cpu_seconds = usage.ru_utime + usage.ru_stime
        print(f"  {name}: {usage.ru_maxrss * 1024 / 1e9:.2f} GB, {cpu_seconds:.0f} s of CPU")


def main():
    enable_in_process_workers()
    with TemporaryDirectory() as directory:
        arguments = parse_arguments(
            __doc__,
            data="vaxxstance-es,cic-ca,vaxxstance-eu",
            models="auto,pick,text",
            seeds="101,102,103",  # the error of one fold assignment is mostly sampling variance
            folds=3,
            posts=1_000_000,
            workspace=directory,
        )
        for name in filter(None, arguments.data.split(",")):
            benchmark_accuracy(load_data(arguments.shared / "data" / name), arguments)
    if arguments.posts:
        with TemporaryDirectory() as directory:
            benchmark_memory(arguments.posts, Path(directory))


if __name__ == "__main__":
    main()
