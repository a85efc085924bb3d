"""Full- and low-fidelity trials against peers/plain_sweep.py, on speed.toml and vaxxstance-es.

Our times are for whole commands, including start-up. In the full-fidelity trials, both sides have
their features cached. The screened sweep is the default command on the original corpus, from an
empty cache. With `--avx2 1`, both sides are limited to the instructions of a CPU without AVX-512.
"""

import os
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from harness import parse_arguments, run_cli, run_reference_sweep
from llvmlite.binding import get_host_cpu_features
from sklearn.model_selection import StratifiedGroupKFold

ENCODERS = ("cnn1d", "cnn2d", "bilstm", "attlstm")


def copy_with_reference_split(source, destination):
    """Copy the corpus in `source`, with the reference script's validation rows as its dev file."""
    tweets = pd.read_csv(source / "TRAIN.csv", dtype=str)
    labels = tweets.label.map({"AGAINST": 0, "FAVOR": 1, "NONE": 2})
    folds = StratifiedGroupKFold(5, shuffle=True, random_state=0)
    train_indices, validation_indices = next(folds.split(tweets, labels, tweets.user_id))
    destination.mkdir()
    tweets.iloc[train_indices].to_csv(destination / "TRAIN.csv", index=False)
    tweets.iloc[validation_indices].to_csv(destination / "DEV.csv", index=False)
    (destination / "RETWEET.csv").write_bytes((source / "RETWEET.csv").read_bytes())


def restrict_to_avx2():
    """Limit every library that dispatches on the CPU to AVX2, in subprocesses started later."""
    features = get_host_cpu_features()
    for name in features:
        features[name] &= not name.startswith(("avx512", "avx10", "avxvnni", "amx", "evex"))
    os.environ.update(
        ONEDNN_MAX_CPU_ISA="AVX2",
        ATEN_CPU_CAPABILITY="avx2",
        MKL_ENABLE_INSTRUCTIONS="AVX2",
        OPENBLAS_CORETYPE="Haswell",
        NPY_DISABLE_CPU_FEATURES="X86_V4 AVX512_ICL AVX512_SPR",
        NUMBA_CPU_NAME="znver3",
        NUMBA_CPU_FEATURES=features.flatten(),
    )


def read_trials(workspace):
    trials = run_cli("top", "--all", "--json", "--workspace", workspace).json
    return sorted(trials, key=lambda trial: trial["number"])


def compute_mean(trials, key):
    return mean(trial[key] for trial in trials)


def print_comparison(label, trials, reference_trials):
    seconds = compute_mean(trials, "seconds")
    reference_seconds = compute_mean(reference_trials, "seconds")
    print(
        f"  {label:8}{len(trials):3} trials, {seconds:5.2f} s against {reference_seconds:5.1f} s, "
        f"{reference_seconds / seconds:4.1f} times; f-avg {compute_mean(trials, 'f_avg'):.3f} "
        f"against {compute_mean(reference_trials, 'f_avg'):.3f}"
    )


def benchmark_screening(data, space, trial_count, workspace, reference_seconds):
    """Time a screened sweep against a projection from `reference_seconds` for each encoder."""
    result = run_cli(
        "run", data, "--space", space, "--trials", trial_count, "--workspace", workspace
    )
    encoders = [trial["params"]["encoder"] for trial in read_trials(workspace)]
    projected = sum(reference_seconds[encoder] for encoder in encoders) / 2  # two workers
    print(
        f"{trial_count} trials: {result.seconds:.0f} s, including model selection, against a "
        f"projected {projected:.0f} s: {projected / result.seconds:.0f} times as fast; largest "
        f"process {max(result.memory_gb):.2f} GB"
    )


def run_benchmark(arguments, directory):
    original_data = arguments.shared / "data" / "vaxxstance-es"
    space = arguments.shared / "peers" / "speed.toml"
    data = directory / "data"
    copy_with_reference_split(original_data, data)

    def run_sweep(study, trial_count, worker_count):
        return run_cli(
            *("run", data, "--space", space, "--trials", trial_count, "--study", study),
            *("--workspace", directory, "--workers", worker_count, "--exact", "--no-confirm"),
        )

    cold_seconds = run_sweep("cold", arguments.trials, 2).seconds
    warm_seconds = run_sweep("two", arguments.trials, 2).seconds
    trials = read_trials(directory)
    reference = run_reference_sweep(arguments.shared, original_data, trials, directory)
    print(
        f"{arguments.trials} trials: reference {reference['seconds']:.0f} s, "
        f"ours {warm_seconds:.1f} s\n"
        f"  {reference['seconds'] / warm_seconds:.1f} times as fast\n"
        f"  {reference['seconds'] / cold_seconds:.1f} times, if our side also builds its features"
    )
    if arguments.alone:
        speedup = run_sweep("one", arguments.trials, 1).seconds / warm_seconds
        print(f"  two workers are {speedup:.2f} times as fast as one")
    reference_seconds = {}
    for encoder in ENCODERS:
        subset = [trial for trial in trials if trial["params"]["encoder"] == encoder]
        reference_subset = [trial for trial in reference["trials"] if trial["encoder"] == encoder]
        if subset:
            reference_seconds[encoder] = compute_mean(reference_subset, "seconds")
            print_comparison(encoder, subset, reference_subset)
    print_comparison("all", trials, reference["trials"])
    if arguments.long:
        memory_gb = run_sweep("long", arguments.long, 2).memory_gb
        peaks = ", ".join(f"{fifth.max():.2f}" for fifth in np.array_split(memory_gb, 5))
        print(
            f"{arguments.long} full-fidelity trials: the largest process's peak in each fifth is "
            f"{peaks} GB"
        )
    if arguments.screened:
        workspace = arguments.keep or directory / "empty"
        benchmark_screening(original_data, space, arguments.screened, workspace, reference_seconds)


def main():
    arguments = parse_arguments(
        __doc__, trials=24, avx2=0, alone=1, long=500, screened=3845, keep=""
    )
    if arguments.avx2:
        restrict_to_avx2()
    with TemporaryDirectory() as directory:
        run_benchmark(arguments, Path(directory))


if __name__ == "__main__":
    main()
