"""The text of the `status` command."""

from collections.abc import Iterator

from stance_sweep.core.formatting import format_duration
from stance_sweep.reporting.study_status import StudyStatus


def describe_status(status: StudyStatus) -> Iterator[str]:
    """Yield lines on the trial counts, the best trial, the time left and the failures."""
    counts = ", ".join(f"{count:,} {state.lower()}" for state, count in status.counts.items())
    yield f"Study {status.study} on {status.data}"
    yield f"Of {status.target:,} trials: {counts}"
    if status.screened:
        yield f"Evaluated at low fidelity (screened): {status.screened:,}"
    if best := status.best:
        source = "cross-validated" if best["cross_validated"] else "on the validation rows"
        yield f"Best trial: {best['number']}, with {status.metric} {best['score']:.3f} {source}."
        if "seeds" in best:
            score = f"{best['seed_mean']:.3f} ± {best['seed_sd']:.3f}"
            yield f"Over {best['seeds']} seeds, its config scores {score}."
    if status.seconds_left:
        yield f"Time left: about {format_duration(status.seconds_left)} of running"
    for number, reason in status.failures.items():
        yield f"Trial {number} failed: {reason}"
    if status.tracebacks:
        yield "With --json, the failures have their tracebacks."
    yield from status.warnings
