"""What a JSON schema says about the kind of a value."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

EVERY_KIND = frozenset(["string", "number", "boolean", "null", "array", "object"])
_MAX_VISITS = 1000  # references may form loops


def kind_of(value: object) -> str:
    kinds = {str: "string", bool: "boolean", type(None): "null", list: "array", dict: "object"}
    return kinds.get(type(value), "number")


def target(root: Mapping[str, Any], reference: object) -> Any:
    """None unless it points into `root`."""
    if not isinstance(reference, str) or not reference.startswith("#"):
        return None
    node: Any = root
    for step in unquote(reference).split("/")[1:]:
        if isinstance(node, list):
            node = {str(index): item for index, item in enumerate(node)}
        node = (
            node.get(step.replace("~1", "/").replace("~0", "~"))
            if isinstance(node, Mapping)
            else None
        )
    return node


def properties_of(root: Mapping[str, Any]) -> dict[str, Any]:
    """Those of an object, wherever in its references and branches they are declared."""
    found: dict[str, list[Any]] = {}
    schemas: list[Any] = [root]
    for visits, schema in enumerate(schemas):
        if visits == _MAX_VISITS:
            break
        if isinstance(schema, Mapping):
            if isinstance(declared := schema.get("properties"), Mapping):
                for key, value in declared.items():
                    found.setdefault(key, []).append(value)
            schemas.append(target(root, schema.get("$ref")))
            schemas += [
                each for word in ("allOf", "anyOf", "oneOf") for each in _list(schema, word)
            ]
    return {key: {"anyOf": values} for key, values in found.items()}


def kinds_of(schema: object, root: Mapping[str, Any]) -> frozenset[str]:
    """Integers count as numbers. What it cannot make sense of allows everything."""
    visits = iter(range(_MAX_VISITS))

    def visit(schema: object, depth: int) -> frozenset[str]:
        if not isinstance(schema, Mapping) or depth > 32 or next(visits, None) is None:
            return EVERY_KIND
        kinds = EVERY_KIND
        if named := _list(schema, "type") or schema.get("type"):
            names = map(str, named if isinstance(named, list) else [named])
            kinds = kinds & {name.replace("integer", "number") for name in names} or kinds
        if values := [schema["const"]] if "const" in schema else _list(schema, "enum"):
            kinds &= set(map(kind_of, values))
        for part in (target(root, schema.get("$ref")), *_list(schema, "allOf")):
            kinds &= visit(part, depth + 1)
        if branches := _list(schema, "anyOf") + _list(schema, "oneOf"):
            kinds &= {kind for branch in branches for kind in visit(branch, depth + 1)}
        return kinds | {"null"} if schema.get("nullable") is True else kinds

    return visit(schema, 0)


def _list(schema: Mapping[str, Any], word: str) -> list[Any]:
    return found if isinstance(found := schema.get(word), list) else []


def rerooted(part: Mapping[str, Any], root: Mapping[str, Any]) -> dict[str, Any]:
    """A part of `root` as a schema of its own, whose references still lead where they did."""
    found: dict[str, str] = {}
    pending: list[str] = []

    def moved(node: Any) -> Any:
        if isinstance(node, list):
            return [moved(item) for item in node]
        if not isinstance(node, Mapping):
            return node
        copy = {key: moved(value) for key, value in node.items()}
        if target(root, reference := node.get("$ref", "")) is not None:
            if reference not in found:
                found[reference] = str(len(found))
                pending.append(reference)
            copy["$ref"] = f"#/$defs/{found[reference]}"
        return copy

    schema = moved(part)
    definitions = {found[reference]: moved(target(root, reference)) for reference in pending}
    return {**schema, "$defs": definitions}
