"""The assumptions and warnings that accompany a prevalence estimate."""

from collections.abc import Iterator

import numpy as np

from stance_sweep.analysis.quantifier import CORRECTED, MIN_CLASS_ROWS
from stance_sweep.data.readers.collection import MONTH_COLUMN
from stance_sweep.workflows.prevalence import CollectionPrevalence

_WIDE_INTERVAL_THRESHOLD = 0.4


def list_prevalence_notes(prevalence: CollectionPrevalence) -> list[str]:
    """Return the notes on the method, the posts and the intervals of `prevalence`."""
    return [
        *_describe_method(prevalence),
        *_describe_posts(prevalence),
        *_describe_intervals(prevalence),
    ]


def _describe_method(prevalence: CollectionPrevalence) -> Iterator[str]:
    model = prevalence.model
    quantifier = prevalence.quantifier
    row_counts = quantifier.class_row_counts
    p_value = quantifier.label_shift_p_value
    remedy = "fit the model on a labelled random sample of this collection."
    if quantifier.method == CORRECTED:
        yield (
            "Classify-and-count is biased. The prevalence is corrected for the model's errors "
            f"on {row_counts.sum():,} cross-validated posts, by EM (Saerens et al., 2002)."
        )
        scope = " in every group" if prevalence.table.attrs["by_columns"] else ""
        yield (
            f"That assumes that each class's posts look here{scope} as they do in "
            f"{model.trained_on}, and that only the prevalence differs (label shift). A test on "
            f"the whole collection does not reject that (p = {p_value:.2f}), but can miss a change "
            "of topic, period or platform. The intervals cover only the sampling variance of both "
            f"samples of authors. To be safe, {remedy}"
        )
    elif p_value is not None:
        p_value_text = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"
        yield (
            f"Warning: these posts differ from those of {model.trained_on} in more than their "
            f"class prevalence (label-shift test, {p_value_text}), so the correction is not valid "
            "here and classify-and-count is reported. That is biased too: each range spans both "
            f"estimates, and is not a 95% interval. For a valid estimate, {remedy}"
        )
    if not quantifier.is_measurable.all():
        rare_classes = ", ".join(
            f"{model.classes.names[index]} ({row_counts[index]:,})"
            for index in np.flatnonzero(~quantifier.is_measurable)
        )
        yield (
            f"Warning: the labelled rows cannot measure the model's errors on: {rare_classes}. The "
            f"correction needs {MIN_CLASS_ROWS} rows per class, in two classes or more. These "
            "classes use classify-and-count, and their true prevalence may be anything; other "
            "intervals assume that these counts are right. Label more posts of these classes."
        )


def _describe_posts(prevalence: CollectionPrevalence) -> Iterator[str]:
    model = prevalence.model
    posts = prevalence.posts
    attrs = prevalence.table.attrs
    assert model.calibration
    if attrs["per"] == "author":
        yield "Each author counts once, divided among the classes as their posts are."
    if empty_count := attrs["posts_without_text"]:
        yield f"Posts left out for having no text: {empty_count:,}."
    if anonymous_count := (posts["author"].eq("") & posts["text"].ne("")).sum():
        yield f"Posts with no author, each treated as a separate author: {anonymous_count:,}."
    if unmeasured_count := prevalence.quantifier.unmeasured_post_count:
        kind = "new" if model.calibration.by_target else "known"
        yield (
            f"Warning: the errors were measured on {kind} targets, and {unmeasured_count:,} posts "
            f"have no {kind} target. Their prevalence may lie outside the intervals. Fit the model "
            "on labelled posts about the same targets, split by author."
        )
    if MONTH_COLUMN in map(str.lower, attrs["by_columns"]):
        components = model.declarations.components
        yield from dict.fromkeys(
            f"Warning: {model_input.temporal_warning}"
            for member in model.members
            for model_input in components.get_enabled_inputs(member.config.params)
            if model_input.temporal_warning
        )


def _describe_intervals(prevalence: CollectionPrevalence) -> Iterator[str]:
    quantifier = prevalence.quantifier
    class_names = np.array(prevalence.model.classes.names)
    margins = quantifier.compute_pooling_margins(np.flatnonzero(prevalence.posts["text"].ne("")))
    if pooled_classes := ", ".join(class_names[quantifier.is_measurable][margins > 0]):
        yield (
            f"Some targets have under {MIN_CLASS_ROWS} labelled rows of: {pooled_classes}. The "
            "errors there come from all targets, and the model may miss such posts, so the "
            "intervals are wider. Label more posts of these classes in each target."
        )
    overall = prevalence.table[: len(class_names)]
    widths = overall["high"] - overall["low"]
    if widths[quantifier.is_measurable].max() > _WIDE_INTERVAL_THRESHOLD:
        yield (
            "These intervals are too wide to say much. A better model narrows them, and so do more "
            "authors, both among the labelled posts and here."
        )
