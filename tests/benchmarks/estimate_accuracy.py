"""The accuracy of the estimated test score, and the error rate of the main effects.

shuffled  labels carry no signal: the estimate against the score on held-out shuffled rows
outer     repeated outer splits by author: the estimate against the score on the held-out authors
planted   a synthetic corpus where only hashtags predict the label: which effects are significant
"""

from dataclasses import replace
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from harness import enable_in_process_workers, parse_arguments, select_posts

from stance_sweep import fit, load_data, sweep
from stance_sweep.core.classes import STANCES
from stance_sweep.core.metrics import Metric
from stance_sweep.data.splits import Splitter

OUTER_FOLD_COUNT = 5
BOOLEANS = [True, False]
# The cheapest text encoders, so that dozens of sweeps take minutes.
SPACE = {
    "embedding": "word2vec100",
    "encoder": ["cnn1d", "cnn2d"],
    **{f"use_{name}": BOOLEANS for name in ("unigram", "tfidf_unigram", "hashtags", "length")},
    "use_punctuation": BOOLEANS,
    "frequency_pca": [50, 100],
    "graph": ["none", "netmf"],
    "epochs": 6,
}


def evaluate_outer_fold(corpus, repeat, trial_count):
    """Sweep on the training authors of one outer fold, and score on its held-out authors."""
    seed_offset, fold = divmod(repeat, OUTER_FOLD_COUNT)
    splitter = Splitter("author", 100 + seed_offset, OUTER_FOLD_COUNT)
    split = splitter.create_splits(corpus).folds[fold]
    test_posts = select_posts(corpus, split.validation_indices)
    corpus = replace(
        corpus,
        train=select_posts(corpus, split.train_indices),
        test=test_posts.drop(columns=["label", "dev"]),
    )
    with TemporaryDirectory() as directory:
        study = sweep(corpus, SPACE, trial_count, workspace=directory, seed=repeat)
        selection = study.confirmation
        best_validation_score = max(entry.trial.score for entry in study.top(None))
        predicted_labels = fit(corpus, study).predict_posts(corpus.test, corpus.interactions).labels
    test_score = Metric.from_classes(STANCES)(test_posts["label"].to_numpy(int), predicted_labels)
    print(
        f"  {repeat}: estimate {selection.expected:.3f}, test {test_score:.3f}, "
        f"gain {selection.gain:+.3f}"
    )
    low, high = selection.interval
    return {
        "best validation": best_validation_score,
        "estimate": selection.expected,
        "test": test_score,
        "is_covered": low <= test_score <= high,
        "gain": selection.gain,
        "is_better": selection.verdict == "better",
    }


def print_summary(title, results):
    table = pd.DataFrame(results)
    print(f"{title}, {len(table)} repeats: the mean test score is {table['test'].mean():.3f}")
    for name in ("best validation", "estimate"):
        errors = table[name] - table["test"]
        print(
            f"  {name:16} mean error {errors.mean():+.3f}, "
            f"mean absolute {errors.abs().mean():.3f}, largest {errors.abs().max():.3f}"
        )
    print(f"  the prediction interval covers the test score in {table['is_covered'].sum()}")
    print(
        f"  mean gain over the baseline {table['gain'].mean():+.3f}; "
        f"significantly better in {table['is_better'].sum()}"
    )


def shuffle_labels(corpus, seed):
    labels = np.random.default_rng(seed).permutation(corpus.labels)
    return replace(corpus, train=corpus.train.assign(label=labels))


def find_significant_hyperparameters(seed, trial_count):
    """Sweep a synthetic corpus in which only `use_hashtags` has an effect."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=1000)
    tags = np.where(rng.random(1000) < 0.7, labels, rng.integers(3, size=1000))
    texts = [f"{' '.join(f'w{word}' for word in rng.integers(40, size=9))} #t{tag}" for tag in tags]
    posts = pd.DataFrame({"text": texts, "label": np.array(STANCES.names)[labels]})
    # Every post has ten tokens and no punctuation, so the other hyperparameters have no effect.
    space = {
        "use_length": True,
        "use_hashtags": BOOLEANS,
        "hidden": {"low": 96, "high": 104},
        "use_punctuation": BOOLEANS,
        "use_hashtag_count": BOOLEANS,
        "epochs": [40, 41, 42],
    }
    with TemporaryDirectory() as directory:
        study = sweep(posts, space, trial_count, workspace=directory, seed=seed, confirm=False)
        return {effect.setting for effect in study.effects().effects if effect.matters}


def main():
    arguments = parse_arguments(
        __doc__, data="vaxxstance-es,vaxxstance-eu", shuffled=4, outer=10, planted=10, trials=60
    )
    enable_in_process_workers()
    for name in arguments.data.split(","):
        corpus = load_data(arguments.shared / "data" / name)
        if repeats := range(arguments.outer):
            results = [evaluate_outer_fold(corpus, repeat, arguments.trials) for repeat in repeats]
            print_summary(name, results)
        if repeats := range(arguments.shuffled):
            results = [
                evaluate_outer_fold(shuffle_labels(corpus, repeat), repeat, arguments.trials)
                for repeat in repeats
            ]
            print_summary(f"{name}, shuffled", results)
    if seeds := range(arguments.planted):
        significant = [find_significant_hyperparameters(seed, arguments.trials) for seed in seeds]
        detection_count = sum("use_hashtags" in names for names in significant)
        false_positive_count = sum(bool(names - {"use_hashtags"}) for names in significant)
        print(
            f"planted, {len(seeds)} repeats: detected in {detection_count}, "
            f"any false positive in {false_positive_count}"
        )


if __name__ == "__main__":
    main()
