"""Cheap models on the sweep's own split, which a sweep has to outperform to be of use."""

from collections.abc import Collection

import numpy as np

from stance_sweep.core.arrays import Array
from stance_sweep.core.records import TrialConfig
from stance_sweep.features.inputs.blocks import get_block
from stance_sweep.features.pipeline import FeaturePipeline
from stance_sweep.models.families import BASELINE_FAMILY
from stance_sweep.training.declarations import Declarations
from stance_sweep.training.evaluator import Evaluator


def build_baseline_config(
    declarations: Declarations,
    reference_config: TrialConfig,
    modalities: Collection[str],
    graph_methods: Collection[str] = (),
) -> TrialConfig:
    """Return logistic regression on TF-IDF and author vectors, as far as `modalities` have them.

    It splits the rows and treats targets as `reference_config` does. DeepWalk is slow on a large
    graph, so NetMF replaces it unless it is among the `graph_methods` that trials use anyway.
    """
    graph_method = "none"
    if "graph" in modalities:
        graph_method = "deepwalk" if "deepwalk" in graph_methods else "netmf"
    uses_text = "text" in modalities or graph_method == "none"
    return declarations.build_config(
        {name: reference_config[name] for name in ("split", "split_seed", "by_target")}
        | {
            "head": BASELINE_FAMILY,
            "graph": graph_method,
            "use_tfidf_unigram": uses_text,
            "use_tfidf_chargrams": uses_text,
        }
    )


def describe_baseline(config: TrialConfig) -> str:
    input_names = ["TF-IDF"] if config.blocks else []
    if config.is_enabled("graph"):
        input_names.append(config["graph"])
    return f"logistic regression on {' + '.join(input_names)}"


def predict_svm_baseline(
    training_features: FeaturePipeline,
    labels: Array,
    row_indices: Array,
    new_features: FeaturePipeline,
) -> Array:
    """Train the shared task's linear SVM on unigrams at `row_indices`, and label `new_features`."""
    from sklearn.svm import LinearSVC

    unigrams = get_block(training_features, "unigram").tocsr()
    if not unigrams.shape[1]:
        return np.full(len(new_features.posts), np.bincount(labels[row_indices]).argmax())
    model = LinearSVC(random_state=0).fit(unigrams[row_indices], labels[row_indices])
    return model.predict(get_block(new_features, "unigram").tocsr())


def evaluate_baselines(evaluator: Evaluator, baseline_config: TrialConfig) -> dict[str, float]:
    """Return the validation scores of the majority class, the SVM and `baseline_config`."""
    split = evaluator.splits.validation
    labels = evaluator.labels
    metric = evaluator.context.metric
    gold = labels[split.validation_indices]
    majority_label = np.bincount(labels[split.train_indices]).argmax()
    scores = {"majority class": metric(gold, np.full(len(gold), majority_label))}
    if baseline_config.blocks:
        features = evaluator.make_pipeline(split.train_indices)
        svm_labels = predict_svm_baseline(features, labels, split.train_indices, features)
        scores["SVM on unigrams"] = metric(gold, svm_labels[split.validation_indices])
    scores[describe_baseline(baseline_config)] = evaluator.evaluate_config(baseline_config).score
    return scores
