"""The precision of suspected label errors, and uncertainty sampling against random sampling."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from harness import parse_arguments, select_posts

from stance_sweep import auto, fit, load_data
from stance_sweep.analysis.label_errors import select_uncertain_posts
from stance_sweep.core.metrics import Metric
from stance_sweep.data.splits import Splitter

FLIPPED_FRACTION = 0.05
TOP_SUSPECT_COUNT = 50
INITIAL_POST_COUNT = 400
ADDED_POST_COUNT = 200
LINEAR_CONFIG = {"head": "linear", "use_tfidf_unigram": True, "use_tfidf_chargrams": True}


def measure_error_detection(corpus, seed, directory, arguments):
    """Flip some labels to a random other class, and count them among the suspected errors."""
    rng = np.random.default_rng(seed)
    labels = corpus.labels.copy()
    class_count = len(corpus.classes)
    flipped = rng.choice(len(labels), round(FLIPPED_FRACTION * len(labels)), replace=False)
    labels[flipped] = (labels[flipped] + rng.integers(1, class_count, len(flipped))) % class_count
    result = auto(
        replace(corpus, train=corpus.train.assign(label=labels), test=None),
        directory / "out",
        arguments.minutes,
        study=f"flips-{seed}",
        workspace=directory,
        workers=arguments.workers,
    )
    is_flipped = result.study.mistakes()["id"].isin(corpus.train["id"][flipped])
    print(
        f"  seed {seed}: {is_flipped[:TOP_SUSPECT_COUNT].sum()} of the first {TOP_SUSPECT_COUNT} "
        f"are flipped; all {len(is_flipped)} suspects hold {is_flipped.sum()} of the "
        f"{len(flipped)} flips"
    )


def measure_uncertainty_sampling_gain(corpus, seed, directory):
    """Return the held-out score after labelling uncertain posts, minus that after random ones."""
    split = Splitter("author", seed).create_splits(corpus).folds[0]
    shuffled_indices = np.random.default_rng(seed).permutation(split.train_indices)
    initial_posts = select_posts(corpus, shuffled_indices[:INITIAL_POST_COUNT])
    pool = select_posts(corpus, shuffled_indices[INITIAL_POST_COUNT:])
    test_posts = select_posts(corpus, split.validation_indices)

    def train_model(*added_posts):
        posts = pd.concat([initial_posts, *added_posts], ignore_index=True)
        return fit(replace(corpus, train=posts, test=None), LINEAR_CONFIG, directory, workers=1)

    def score_model(model):
        predicted_labels = model.predict_probabilities(test_posts).argmax(1)
        return Metric.from_classes(corpus.classes)(test_posts["label"].values, predicted_labels)

    probabilities = train_model().predict_probabilities(pool)
    labelled = replace(corpus, train=initial_posts)
    uncertain_ids = select_uncertain_posts(pool, probabilities, labelled, ADDED_POST_COUNT)["id"]
    uncertain_posts = pool[pool["id"].isin(uncertain_ids)].drop_duplicates("id")
    random_posts = pool[:ADDED_POST_COUNT]
    return score_model(train_model(uncertain_posts)) - score_model(train_model(random_posts))


def main():
    arguments = parse_arguments(__doc__, first_seed=1, flips=5, pools=20, minutes=1.0, workers=2)
    corpus = load_data(arguments.shared / "data" / "vaxxstance-es")
    with TemporaryDirectory() as directory:
        print(f"vaxxstance-es with {FLIPPED_FRACTION:.0%} of its labels flipped")
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.flips):
            measure_error_detection(corpus, seed, Path(directory), arguments)
        seeds = range(arguments.first_seed, arguments.first_seed + arguments.pools)
        if gains := [measure_uncertainty_sampling_gain(corpus, seed, directory) for seed in seeds]:
            print(
                f"{ADDED_POST_COUNT} uncertain posts added to {INITIAL_POST_COUNT}, against random "
                f"ones: f-avg {np.mean(gains):+.3f}, standard error {pd.Series(gains).sem():.3f}"
            )


if __name__ == "__main__":
    main()
