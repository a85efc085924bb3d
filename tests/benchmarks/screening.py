"""The rank correlation of low-fidelity with full-fidelity scores, against that of a second seed.

The space is peers/speed.toml with the default maximum of 12 epochs, and one word source and PCA
size, so that screening groups are as large as in a long sweep.
"""

import tomllib
from tempfile import TemporaryDirectory

import numpy as np
from harness import parse_arguments
from scipy.stats import spearmanr

from stance_sweep import Workspace, load_data, sweep
from stance_sweep.analysis.main_effects import get_comparable_score
from stance_sweep.core.records import TrialConfig
from stance_sweep.data.splits import Splitter
from stance_sweep.execution.executor import Executor
from stance_sweep.execution.jobs import Job
from stance_sweep.execution.resources import Resources
from stance_sweep.training.declarations import Declarations
from stance_sweep.training.evaluator import Evaluator, TrainingContext


def evaluate_at_full_fidelity(executor, trials, seed_offset):
    """Return the validation score of each of `trials`, with `seed_offset` added to its seed."""
    jobs = []
    for index, trial in enumerate(trials):
        config = TrialConfig({**trial.config.params, "seed": trial.config["seed"] + seed_offset})
        jobs.append(Job(Evaluator.evaluate_config, (config,), tag=index))
    scores = np.empty(len(trials))
    for job, evaluation in executor.run_jobs(jobs):
        scores[job.tag] = evaluation.score
    return scores


def benchmark_corpus(corpus, space, trial_count, workspace):
    study = sweep(corpus, space, trial_count, workspace=workspace, screen=True, confirm=False)
    trials = study.store.get_trials()
    low_fidelity = np.array([get_comparable_score(trial) for trial in trials])
    splits = Splitter().create_splits(corpus)
    context = TrainingContext.from_corpus(corpus, Declarations(), splits, workspace.cache)
    with Executor(context, Resources(device="cpu"), []) as executor:
        full_fidelity = evaluate_at_full_fidelity(executor, trials, seed_offset=0)
        second_seed = evaluate_at_full_fidelity(executor, trials, seed_offset=1)
    has_graph = np.array([trial.config.is_enabled("graph") for trial in trials])
    print(f"{corpus.name}, {len(trials)} trials: rank correlation with full-fidelity scores")
    for label, scores in (("low fidelity", low_fidelity), ("second seed", second_seed)):
        overall = spearmanr(scores, full_fidelity).statistic
        with_graph = spearmanr(scores[has_graph], full_fidelity[has_graph]).statistic
        print(f"  {label:13}{overall:.2f}; {with_graph:.2f} among trials with a graph")
    for label, scores in (("low", low_fidelity), ("full", full_fidelity)):
        top_score = second_seed[np.argsort(-scores)[:10]].mean()
        print(f"  the ten best trials at {label} fidelity score {top_score:.3f} with a second seed")


def main():
    arguments = parse_arguments(
        __doc__, trials=60, data="vaxxstance-es,cic-ca", encoders="cnn1d,cnn2d,bilstm"
    )
    space = tomllib.loads((arguments.shared / "peers" / "speed.toml").read_text())["space"]
    space |= {"epochs": 12, "patience": 3, "embedding": "word2vec100", "similarity_pca": 50}
    space["encoder"] = arguments.encoders.split(",")
    with TemporaryDirectory() as directory:
        for name in arguments.data.split(","):
            corpus = load_data(arguments.shared / "data" / name)
            benchmark_corpus(corpus, space, arguments.trials, Workspace(directory))


if __name__ == "__main__":
    main()
