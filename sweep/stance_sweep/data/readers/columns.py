"""Match the names in a header to column roles."""

from collections.abc import Sequence
from functools import cache

from stance_sweep.data.readers.manifest import Manifest
from stance_sweep.data.readers.schema import (
    COLUMN_NAMES,
    FALLBACK_COLUMN_NAMES,
    NUMBERED_ROLES,
    USERS,
    TableSchema,
    normalize_name,
)


def find_columns(
    header: Sequence[str], role: str, schema: TableSchema, manifest: Manifest
) -> list[int]:
    """Return the indices in `header` of the columns that could have `role`, best match first."""
    declared_name = manifest.columns.get(role)
    if declared_name == "":
        return []
    if declared_name in header:
        return [index for index, name in enumerate(header) if name == declared_name]
    keys = [normalize_name(name) for name in header]
    declared_key = normalize_name(declared_name or "")
    if declared_key and declared_key in keys:
        return [index for index, key in enumerate(keys) if key == declared_key]

    default_keys = _normalize_names(COLUMN_NAMES[role])
    is_user_key = schema == USERS and role == "author"
    fallback_keys = _normalize_names("id" if is_user_key else FALLBACK_COLUMN_NAMES.get(role, ""))
    searches = [(keys, default_keys), (keys, fallback_keys)]
    # `Target 1` belongs to `Stance 1`. Beside an unnumbered label, `topic_1` is something else.
    if role in NUMBERED_ROLES and set(keys).isdisjoint(_normalize_names(COLUMN_NAMES["label"])):
        searches.append(([key.rstrip("0123456789") for key in keys], default_keys))
    # A column that the manifest declares for another role is not matched to this one.
    reserved_keys = {
        normalize_name(manifest.columns.get(other, "")) for other in schema.roles if other != role
    }
    for header_keys, role_keys in searches:
        indices = [
            index
            for index, key in enumerate(header_keys)
            if key in role_keys and keys[index] not in reserved_keys
        ]
        if indices:
            return sorted(indices, key=lambda index: role_keys.index(header_keys[index]))
    return []


def has_required_columns(header: Sequence[str], schema: TableSchema, manifest: Manifest) -> bool:
    return all(find_columns(header, role, schema, manifest) for role in schema.required)


@cache
def _normalize_names(names: str) -> list[str]:
    return list(map(normalize_name, names.split()))
