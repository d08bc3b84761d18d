"""Writing values as YAML, without the reader and its schema, which are slow to import."""

import json
from collections.abc import Mapping


def to_flow(value: object) -> str:
    """A value as YAML on one line."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {to_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(to_flow, value)) + "]"
    return json.dumps(value, ensure_ascii=False)
