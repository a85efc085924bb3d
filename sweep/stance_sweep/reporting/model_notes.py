"""The messages that accompany a fitted model and its predictions."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

    from stance_sweep.inference.model import Model

UNCALIBRATED_NOTE = (
    "The probabilities are not calibrated, and the shares command cannot use this model. To fix "
    "both, fit it with --calibrate."
)
_OTHER_POSTS_NOTE = (
    "A post's label depends on its author's other posts in the same input. For a model "
    "without that, set other_posts = 0, or run auto with --no-other-posts."
)


def describe_fitted_model(model: Model, directory: Path) -> Iterator[str]:
    """Yield the lines that `fit` prints for `model`, which is saved in `directory`."""
    member_count = len(model.members)
    kind = "a model" if member_count == 1 else f"an ensemble of {member_count}"
    yield f"Trained {kind} on all labelled rows of {model.trained_on}, and wrote it to {directory}."
    yield from model.performance_summary
    yield model.describe_contents()
    if model.reads_other_posts:
        yield _OTHER_POSTS_NOTE
    if not model.calibration:
        yield UNCALIBRATED_NOTE


def describe_predictions(table: pd.DataFrame) -> Iterator[str]:
    """Yield a line for each notable count in the `attrs` of a result of `predict` or `shares`."""
    attrs = table.attrs
    if post_count := attrs.get("without_text"):
        yield (
            f"Posts with no text, and so no label: {post_count:,}. A table keeps their rows; a "
            "submission leaves them out."
        )
    if missing_columns := ", ".join(attrs["missing"]):
        yield f"Warning: the model uses {missing_columns}, but finds no known value here."
    if authors := attrs["authors"]:
        yield (
            f"Authors: {authors['stored']:,} with a stored vector, {authors['from_edges']:,} "
            f"embedded from their edges, {authors['unknown']:,} with no edges that the model can "
            "use."
        )
    if (new_targets := attrs["new_targets"])["posts"]:
        method = (
            "from their target's text" if attrs["reads_target_text"] else "without their target"
        )
        yield (
            f"Targets that are absent or rare in the training data: {new_targets['targets']:,}, in "
            f"{new_targets['posts']:,} posts. Those are labelled {method}."
        )
    if attrs["reads_other_posts"]:
        yield _OTHER_POSTS_NOTE
    has_probabilities = any(str(column).startswith("p_") for column in table)
    if has_probabilities and (post_count := attrs.get("less_likely")):
        yield (
            f"In {post_count:,} posts the label is not the most probable class: the ensemble's "
            "class weights are tuned for the metric."
        )
