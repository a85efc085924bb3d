"""The graph methods against peers/plain_graph.py (fastnode2vec), on the same files in one run.

    python tests/benchmarks/graph.py [PART ...] [--shared ../shared]

labelled   accuracy on four labelled graphs, all nodes
cic-ca     speed and accuracy on a real retweet graph, for the authors and for all nodes
tenth      the same on a synthetic graph a tenth of the paper's size
full       time and peak memory on a synthetic graph of the paper's size
authors    stance from transductive and inductive author embeddings, on real training files

Each timed job is a separate process, so its figures include starting Python, reading the edges and
writing the vectors. Accuracy is that of `plain_graph.py score`.
"""

import argparse
import os
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from stance_sweep.core.arrays import normalize_rows
from stance_sweep.data.corpus import Edges, Interactions
from stance_sweep.data.demo.writer import write_demo
from stance_sweep.data.readers.load import load_corpus
from stance_sweep.data.splits import Splitter
from stance_sweep.graph.methods import GRAPH_METHODS, GraphEmbeddingConfig, compute_node_embeddings

PARTS = ("labelled", "cic-ca", "tenth", "full", "authors")
# The return parameter p and the in-out parameter q.
WALK_BIASES = {"deepwalk": (1, 1), "node2vec": (GraphEmbeddingConfig.p, GraphEmbeddingConfig.q)}
MIN_ACCURACIES = {
    "wiki": {"deepwalk": 0.65, "node2vec": 0.65, "netmf": None},
    "lastfm-asia": {"deepwalk": 0.86, "node2vec": 0.86, "netmf": None},
    "airports-usa": {"struc2vec": 0.60},
    "airports-brazil": {"struc2vec": 0.72},
}
SINGLE_THREAD_ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
EMBED_SCRIPT = """
import sys
from pathlib import Path
from stance_sweep.graph.embed import write_node_embeddings
method, edges, output, *nodes = sys.argv[1:]
write_node_embeddings(Path(edges), method, Path(output), *map(Path, nodes))
"""


@dataclass
class ResourceUsage:
    wall_seconds: float
    cpu_seconds: float
    memory_gb: float

    def __str__(self):
        return f"{self.wall_seconds:6.1f} s, {self.cpu_seconds:6.1f} CPU s, {self.memory_gb:.2f} GB"


def measure_python(*arguments):
    """Run Python with `arguments` on one thread, and return its resource usage."""
    start_time = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.Popen(command, env=SINGLE_THREAD_ENVIRONMENT)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"failed: {command}")
    return ResourceUsage(
        wall_seconds=time.perf_counter() - start_time,
        cpu_seconds=usage.ru_utime + usage.ru_stime,
        memory_gb=usage.ru_maxrss * 1024 / 1e9,
    )


def format_target(description, is_met):
    return f"  [{description}: {'met' if is_met else 'MISSED'}]"


def format_job_name(method, authors_only):
    return f"{method}, {'authors' if authors_only else 'all nodes'}"


def write_graph_files(data, directory, graph_scale=None):
    """Write edges.csv, nodes.txt (the authors) and labels.csv of the corpus `data` to `directory`.

    With `graph_scale`, first generate a synthetic corpus at `data`.
    """
    if graph_scale:
        write_demo(data, full_graph=True, graph_scale=graph_scale)
    corpus = load_corpus(data)
    nodes = corpus.interactions.nodes
    edge_tables = [
        pd.DataFrame({"Source": nodes[edges.source], "Target": nodes[edges.target]})
        for edges in corpus.interactions.relations.values()
    ]
    pd.concat(edge_tables).to_csv(directory / "edges.csv", index=False)
    authors = sorted({*corpus.train["author"], *corpus.test["author"]} - {""})
    (directory / "nodes.txt").write_text("\n".join(authors))
    posts = corpus.train[corpus.train["author"] != ""]
    labels = posts.groupby("author")["label"].agg(lambda labels: labels.mode()[0])
    labels.rename_axis("node").to_csv(directory / "labels.csv")
    size = f"{len(nodes):,} nodes, {corpus.interactions.edge_count:,} edges"
    return f"{corpus.title}: {size}, {len(authors):,} authors"


class GraphBenchmark:
    def __init__(self, arguments, directory):
        self.arguments = arguments
        self.directory = directory
        self.reference_script = arguments.shared / "peers" / "plain_graph.py"
        self.data_root = arguments.shared / "data"
        self.vectors_path = directory / "vectors.txt"

    def run_method(self, method, graph_directory, authors_only=False):
        nodes = [graph_directory / "nodes.txt"] if authors_only else []
        edges = graph_directory / "edges.csv"
        return measure_python("-c", EMBED_SCRIPT, method, edges, self.vectors_path, *nodes)

    def run_reference(self, method, graph_directory):
        p, q = WALK_BIASES[method]
        usage = measure_python(
            *(self.reference_script, "embed", graph_directory / "edges.csv", self.vectors_path),
            *("--p", p, "--q", q, "--workers", self.arguments.peer_workers),
        )
        accuracy = self.score_vectors(graph_directory)
        print(f"  {'peer ' + method:22}{usage}, accuracy {accuracy:.4f}")
        return usage, accuracy

    def score_vectors(self, graph_directory):
        """Return the accuracy of the vectors that were written last."""
        labels = graph_directory / "labels.csv"
        command = [sys.executable, self.reference_script, "score", self.vectors_path, labels]
        return float(subprocess.check_output(command, env=SINGLE_THREAD_ENVIRONMENT))

    def prepare_graph(self, data, graph_scale=None):
        # In a subprocess: a job's peak memory would otherwise include this process's at the fork.
        with ProcessPoolExecutor(1) as pool:
            print(pool.submit(write_graph_files, data, self.directory, graph_scale).result())

    def compile_kernels(self):
        """Fill numba's cache, since compilation happens once per installation."""
        (self.directory / "edges.csv").write_text("Source,Target\na,b\nb,c\n")
        for method in GRAPH_METHODS:
            self.run_method(method, self.directory)

    def run_labelled_graphs(self):
        for name, min_accuracies in MIN_ACCURACIES.items():
            print(name)
            graph_directory = self.data_root / "graphs" / name
            self.run_reference("deepwalk", graph_directory)
            for method, min_accuracy in min_accuracies.items():
                usage = self.run_method(method, graph_directory)
                accuracy = self.score_vectors(graph_directory)
                line = f"  {method:22}{usage}, accuracy {accuracy:.4f}"
                if min_accuracy:
                    line += format_target(f"at least {min_accuracy}", accuracy >= min_accuracy)
                print(line)

    def run_against_reference(self, data, graph_scale=None):
        self.prepare_graph(data, graph_scale)
        for method in self.arguments.walks:
            reference = self.run_reference(method, self.directory)
            self.compare_method(method, *reference, authors_only=True, min_speedup=10)
            self.compare_method(method, *reference, authors_only=False, min_speedup=2)
            if method == "deepwalk":
                self.compare_method("netmf", *reference, authors_only=True)

    def compare_method(
        self, method, reference_usage, reference_accuracy, authors_only, min_speedup=None
    ):
        usage = self.run_method(method, self.directory, authors_only)
        accuracy = self.score_vectors(self.directory)
        speedup = reference_usage.wall_seconds / usage.wall_seconds
        cpu_speedup = reference_usage.cpu_seconds / usage.cpu_seconds
        line = f"  {format_job_name(method, authors_only):22}{usage}, accuracy {accuracy:.4f}"
        line += f", {speedup:.1f} times as fast ({cpu_speedup:.1f} by CPU)"
        if min_speedup:
            is_met = speedup >= min_speedup and accuracy >= reference_accuracy - 0.01
            line += format_target(f"{min_speedup} times, at most 0.01 lower", is_met)
        print(line)

    def run_full_graph(self):
        self.prepare_graph(self.directory / "full", graph_scale=1.0)
        jobs = [(method, True) for method in GRAPH_METHODS]
        jobs += [(method, False) for method in self.arguments.walks]
        for method, authors_only in jobs:
            usage = self.run_method(method, self.directory, authors_only)
            line = f"  {format_job_name(method, authors_only):22}{usage}"
            if authors_only:
                line += f", accuracy {self.score_vectors(self.directory):.4f}"
            if method in WALK_BIASES:
                is_met = usage.wall_seconds < 300 and usage.memory_gb < 2
                line += format_target("5 minutes, 2 GB", is_met)
            print(line)

    def run_held_out_authors(self):
        for name in ("cic-ca", "vaxxstance-es", "vaxxstance-eu"):
            corpus = load_corpus(self.data_root / name)
            print(f"{name}: f-avg on held-out authors, without and with TF-IDF")
            for method in GRAPH_METHODS:
                scores = score_held_out_authors(corpus, GraphEmbeddingConfig(method))
                cells = (
                    f"{mode} {without_text:.3f}, {with_text:.3f}"
                    for mode, (without_text, with_text) in scores.items()
                )
                print(f"  {method:22}{'; '.join(cells)}")


def remove_author_edges(graph, authors):
    is_removed = graph.nodes.isin(authors)
    relations = {}
    for name, edges in graph.relations.items():
        is_kept = ~is_removed[edges.source] & ~is_removed[edges.target]
        relations[name] = Edges(*(column[is_kept] for column in edges))
    return Interactions(graph.nodes, relations)


def score_held_out_authors(corpus, config):
    """Return logistic regression's f-avg on held-out authors, without and with TF-IDF, by mode.

    In the transductive mode, held-out authors are embedded with the others. In the inductive modes,
    their edges are added after training.
    """
    from scipy.sparse import hstack
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression

    from stance_sweep.core.metrics import Metric
    from stance_sweep.graph.inductive import embed_by_neighbour_mean, embed_by_regression

    graph = corpus.interactions
    texts = corpus.train["text"]
    authors, author_indices = np.unique(corpus.train["author"].to_numpy(), return_inverse=True)

    def embed_authors(interactions):
        vectors = normalize_rows(compute_node_embeddings(interactions, authors, config))
        has_edges = vectors.any(axis=1)
        vectors[has_edges] -= vectors[has_edges].mean(axis=0)
        return normalize_rows(vectors)

    inductive_methods = {"regression": embed_by_regression, "means": embed_by_neighbour_mean}
    transductive_vectors = embed_authors(graph)
    gold = []
    predicted_labels = defaultdict(lambda: ([], []))
    splitters = (Splitter("author", seed) for seed in range(3))
    for split in (fold for splitter in splitters for fold in splitter.create_splits(corpus).folds):
        vectorizer = TfidfVectorizer(min_df=2, sublinear_tf=True)
        tfidf = vectorizer.fit(texts.iloc[split.train_indices]).transform(texts)
        validation_authors = np.unique(author_indices[split.validation_indices])
        known_vectors = embed_authors(remove_author_edges(graph, authors[validation_authors]))
        vectors_by_mode = {"transductive": transductive_vectors}
        for mode, embed in inductive_methods.items():
            vectors_by_mode[mode] = known_vectors.copy()
            vectors_by_mode[mode][validation_authors] = embed(
                graph, authors, known_vectors, authors[validation_authors]
            )
        gold.extend(corpus.labels[split.validation_indices])
        for mode, vectors in vectors_by_mode.items():
            post_vectors = vectors[author_indices]
            designs = (post_vectors, hstack([tfidf, post_vectors], format="csr"))
            for design, labels in zip(designs, predicted_labels[mode], strict=True):
                model = LogisticRegression(max_iter=300)
                model.fit(design[split.train_indices], corpus.labels[split.train_indices])
                labels.extend(model.predict(design[split.validation_indices]))
    metric = Metric.from_classes(corpus.classes)
    return {
        mode: [metric(np.array(gold), np.array(labels)) for labels in label_lists]
        for mode, label_lists in predicted_labels.items()
    }


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="default: all")
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    parser.add_argument("--walks", nargs="+", choices=WALK_BIASES, default=list(WALK_BIASES))
    parser.add_argument("--peer-workers", type=int, default=2, help="the peer's threads")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()!r}. Choose from: {', '.join(PARTS)}.")
    sys.stdout.reconfigure(line_buffering=True)
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        benchmark = GraphBenchmark(arguments, directory)
        if not benchmark.reference_script.exists():
            parser.error(
                f"{benchmark.reference_script} is missing. Set --shared to the directory that "
                "contains peers/."
            )
        benchmark.compile_kernels()
        parts = {
            "labelled": benchmark.run_labelled_graphs,
            "cic-ca": lambda: benchmark.run_against_reference(benchmark.data_root / "cic-ca"),
            "tenth": lambda: benchmark.run_against_reference(directory / "tenth", graph_scale=0.1),
            "full": benchmark.run_full_graph,
            "authors": benchmark.run_held_out_authors,
        }
        for part in arguments.parts or PARTS:
            start_time = time.perf_counter()
            parts[part]()
            print(f"({part} took {time.perf_counter() - start_time:.0f} s)\n")


if __name__ == "__main__":
    main()
