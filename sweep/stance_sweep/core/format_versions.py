"""Versions of what users store. A release must open every earlier version."""

from stance_sweep.core.errors import UserError

STUDY_FORMAT = 3
CONFIG_FORMAT = 2
MODEL_FORMAT = 3


def require_supported_format(source: object, version: object, max_version: int) -> None:
    """Raise a UserError that names `source` unless 1 <= `version` <= `max_version`."""
    if type(version) is not int or version < 1:
        raise UserError(f"{source} has format {version!r}, which no release writes. Is it damaged?")
    if version > max_version:
        raise UserError(
            f"{source} has format {version}, but this release reads formats up to {max_version}. "
            "Upgrade stance-sweep."
        )
