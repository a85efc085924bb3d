"""Ablation deltas of one configuration's inputs, paired on the same folds and groups."""

from collections.abc import Sequence
from dataclasses import dataclass

from stance_sweep.ensemble.intervals import LabelledRows
from stance_sweep.ensemble.out_of_fold import OutOfFoldModel, stack_predicted_labels


@dataclass(frozen=True)
class Ablation:
    """The cross-validation result of a configuration with one input removed.

    Attributes:
        without: The name of the removed input.
        score: The variant's score in the study's metric.
        f_avg: The variant's f-avg, if the classes are stances.
        worth: The ablation delta: the full configuration's score minus `score`.
        interval: The 95% confidence interval of `worth`.
        epochs: The variant's best number of epochs.
    """

    without: str
    score: float
    f_avg: float | None
    worth: float
    interval: list[float]
    epochs: int | None


def compute_ablations(models: Sequence[OutOfFoldModel], rows: LabelledRows) -> list[Ablation]:
    """Compare each of `models[1:]` with the full configuration, `models[0]`, on `rows`."""
    predicted_labels = stack_predicted_labels(models)
    deltas, intervals = rows.compute_gains(predicted_labels[0], predicted_labels)
    ablations = []
    for index, model in enumerate(models[1:], start=1):
        scores = rows.metric.compute_scores(rows.gold, predicted_labels[index])
        ablations.append(
            Ablation(
                without=model.member.origin,
                score=scores[rows.metric.name],
                f_avg=scores.get("f_avg"),
                worth=float(deltas[index]),
                interval=intervals[index].tolist(),
                epochs=model.member.epochs,
            )
        )
    return ablations
