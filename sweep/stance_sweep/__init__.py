"""Sweep stance-detection models over text and social-graph features. See docs/api.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stance_sweep.api.auto_run import auto as auto
    from stance_sweep.api.estimator import StanceClassifier as StanceClassifier
    from stance_sweep.api.models import fit as fit
    from stance_sweep.api.models import fit_baseline as fit_baseline
    from stance_sweep.api.models import label_next as label_next
    from stance_sweep.api.models import predict as predict
    from stance_sweep.api.models import shares as shares
    from stance_sweep.api.scoring import compare as compare
    from stance_sweep.api.scoring import score as score
    from stance_sweep.api.scoring import score_table as score_table
    from stance_sweep.api.scoring import studies as studies
    from stance_sweep.api.study import Study as Study
    from stance_sweep.api.sweeps import paper_tables as paper_tables
    from stance_sweep.api.sweeps import sweep as sweep
    from stance_sweep.core.errors import UserError as UserError
    from stance_sweep.data.readers.load import load_data as load_data
    from stance_sweep.inference.serialization import load_model as load_model
    from stance_sweep.storage.workspace import Workspace as Workspace

# Imported on first use: PyTorch takes seconds, and `--help` and `top` do not need it.
_MODULE_BY_NAME = {
    "auto": "api.auto_run",
    "StanceClassifier": "api.estimator",
    "fit": "api.models",
    "load_model": "inference.serialization",
    "predict": "api.models",
    "paper_tables": "api.sweeps",
    "load_data": "data.readers.load",
    "sweep": "api.sweeps",
    "score": "api.scoring",
    "compare": "api.scoring",
    "studies": "api.scoring",
    "fit_baseline": "api.models",
    "label_next": "api.models",
    "score_table": "api.scoring",
    "shares": "api.models",
    "Study": "api.study",
    "UserError": "core.errors",
    "Workspace": "storage.workspace",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*__all__, *(name for name in globals() if name.startswith("__"))])
