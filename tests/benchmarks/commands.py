"""The latency of commands on a large study, and their scaling with the number of rows."""

from pathlib import Path
from tempfile import TemporaryDirectory

from harness import parse_arguments, run_cli, run_python

from stance_sweep.data.demo.writer import write_demo

CHEAP_SPACE = """[space]
use_length = true
epochs = 1
batch_size = 256
dropout = {low = 0, high = 0.5}
"""
TYPICAL_SPACE = """[space]
embedding = "word2vec100"
encoder = ["cnn2d", "bilstm"]
use_chargrams = true
use_unigram = [true, false]
graph = "netmf"
epochs = 3
"""


def time_best_of_three(*arguments):
    return min(run_cli(*arguments).seconds for _ in range(3))


def benchmark_large_study(directory, trial_count):
    data = directory / "small"
    write_demo(data, scale=0.1)
    space = directory / "cheap.toml"
    space.write_text(CHEAP_SPACE)
    workspace = ("--workspace", directory)

    def run_sweep(count):
        return run_cli("run", data, "--space", space, *workspace, "--no-confirm", "--trials", count)

    memory_gb = run_sweep(trial_count).memory_gb
    tenth = max(len(memory_gb) // 10, 1)
    print(
        f"{trial_count} cheap trials: the largest process holds {max(memory_gb[: 3 * tenth]):.2f} "
        f"GB early and {max(memory_gb[-tenth:]):.2f} GB at the end"
    )
    print(f"  --help                {time_best_of_three('--help'):.2f} s")
    for command in ("top", "status", "export", "effects", "report"):
        print(f"  {command:22}{time_best_of_three(command, *workspace):.2f} s")
    print(f"  run, nothing to do    {run_sweep(trial_count).seconds:.2f} s")
    print(f"  run, one more trial   {run_sweep(trial_count + 1).seconds:.2f} s")
    code = f"import stance_sweep; stance_sweep.Study(workspace={str(directory)!r}).trials()"
    print(f"  Study().trials()      {run_python('-c', code).seconds:.2f} s")


def benchmark_scale(directory, scale):
    """Time each command on the demo corpus with `scale` times its rows."""
    data = directory / f"x{scale}"
    write_demo(data, scale=scale)
    space = directory / "typical.toml"
    space.write_text(TYPICAL_SPACE)
    workspace = ("--workspace", directory / f"w{scale}")
    model = directory / "model"
    labels = directory / "labels.tsv"
    print(f"{2132 * scale:,} synthetic training rows, empty cache")
    for command in (
        ("check", data),
        ("run", data, "--space", space, "--trials", 4, "--no-confirm", *workspace),
        ("confirm", "-k", 2, *workspace),
        ("fit", data, "--out", model, *workspace),
        ("predict", model, data, "--out", labels),
        ("score", data, labels),
        ("shares", model, data),
        ("predictions", "--out", directory / "folds.csv", *workspace),
        *((name, *workspace) for name in ("studies", "methods", "mistakes", "markers", "report")),
        ("auto", data, "--out", directory / "auto", "--minutes", 1, *workspace),
    ):
        result = run_cli(*command)
        peak_memory = f", {max(result.memory_gb):.2f} GB" if result.memory_gb else ""
        print(f"  {command[0]:12}{result.seconds:6.1f} s{peak_memory}")


def main():
    arguments = parse_arguments(__doc__, trials=3845, scales="1,10")
    with TemporaryDirectory() as directory:
        if arguments.trials:
            benchmark_large_study(Path(directory), arguments.trials)
        for scale in filter(None, arguments.scales.split(",")):
            benchmark_scale(Path(directory), int(scale))


if __name__ == "__main__":
    main()
