"""Work that a time budget or a failure left undone when a selection was made."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

type WorkKind = Literal["encoder", "trials", "failed_trials", "candidates", "fallbacks", "inputs"]


@dataclass(frozen=True)
class UnfinishedWork:
    """`reason` says what is missing from the selection, and `next_step` how to complete it."""

    kind: WorkKind
    reason: str
    next_step: str

    @property
    def needs_reselection(self) -> bool:
        """Whether `confirm` can do this work. It runs no trials and adds no encoders."""
        return self.kind in ("candidates", "fallbacks", "inputs")

    def to_dict(self) -> dict[str, Any]:
        return {"kind": self.kind, "reason": self.reason, "next_step": self.next_step}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> UnfinishedWork:
        return cls(kind=stored["kind"], reason=stored["reason"], next_step=stored["next_step"])
