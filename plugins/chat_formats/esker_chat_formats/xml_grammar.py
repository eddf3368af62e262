"""The grammar of XML-style calls, in which strings are bare and other values are JSON."""

from collections.abc import Mapping, Sequence
from typing import Any

from esker.chat import Tool, json_term

from .json_calls import quoted
from .schemas import kinds_of, rerooted, target

_END = r'"\n</parameter>\n"'
# What a reader could take for the end of the value.
_COMMON = rf"""
BARE: /(?s:.*)/ & ~/(?s:.*)<\/(parameter|function)>[ \t\r\n]*(<(?s:.*))?/
ANY_VALUE: BARE {_END}
any_argument: "<parameter=" /[^<>\s]+/ ">\n" ANY_VALUE
"""
_ONLY_FOR_JSON = {
    *("allOf", "anyOf", "oneOf", "not", "if", "const", "enum", "patternProperties"),
    *("propertyNames", "minProperties", "maxProperties", "dependentRequired", "dependentSchemas"),
}
_STRING_LOGIC = {"allOf", "not", "if"}
_PLAIN_WORDS = {"type", "title", "description", "default", "examples"}
_FRACTION = r"\s*-?[0-9]+[.eE][0-9eE+-]+\s*"
# Beside JSON of these kinds, a bare string must begin otherwise: the lexer never goes back.
_STARTS = {"object": r"\{", "array": r"\[", "number": "[0-9-]"}
_MAX_BRANCHES = 256


def call_rule(tools: Sequence[Tool]) -> str:
    rules: list[str] = []
    calls = [
        _heading("function", tool.name)
        + (_arguments(tool, rules) if tool.strict else "any_argument*")
        for tool in tools
    ]
    return "\n".join([f'call: ({" | ".join(calls)}) "</function>"', *rules, _COMMON])


def _heading(tag: str, name: str) -> str:
    return quoted(f"<{tag}={name}>\n") + " "


def _arguments(tool: Tool, rules: list[str]) -> str:
    """In the schema's order, as for JSON. Adds the terminals that it names to `rules`."""
    root = tool.parameters
    schema = {**_mapping(target(root, root.get("$ref"))), **root}
    if unsupported := schema.keys() & _ONLY_FOR_JSON:
        raise ValueError(f"this model's calls cannot follow {min(unsupported)} in {tool.name}")
    required = schema.get("required", [])
    if not isinstance(required, list) or not all(isinstance(key, str) for key in required):
        raise ValueError(f"required is no list of names in {tool.name}")
    properties = dict(_mapping(schema.get("properties")))
    properties |= {
        k: schema.get("additionalProperties", {}) for k in required if k not in properties
    }
    terms = []
    for key, declared in properties.items():
        if declared is False and key not in required:
            continue
        if declared is False or not key or key != key.strip() or ">" in key or "\n" in key:
            raise ValueError(f"this model cannot write the parameter {key!r} of {tool.name}")
        values = " | ".join(_values(_mapping(declared), root, rules))
        term = f"({_heading('parameter', key)}({values}))"
        terms.append(term if key in required else term + "?")
    return " ".join(terms)


def _values(schema: Mapping[str, Any], root: Mapping[str, Any], rules: list[str]) -> list[str]:
    kinds = kinds_of(schema, root)
    if "string" not in kinds:
        is_flag = kinds == {"boolean"} and schema.keys() <= _PLAIN_WORDS
        pythonic = [f'("True" | "False") {_END}'] if is_flag else []
        return [f"{json_term(rerooted(schema, root))} {_END}", *pythonic]
    branches = _branches(schema, root)
    if all(branch.keys() <= _PLAIN_WORDS for branch in branches):
        whole = any("integer" in str(branch.get("type")) for branch in branches)
        return [_terminal(f"BARE & ~/{_FRACTION}/", rules) if whole else "ANY_VALUE"]
    unlike = "".join(f" & ~/\\s*{_STARTS[k]}(?s:.*)/" for k in sorted(kinds & _STARTS.keys()))
    values = [_terminal('"null" | "None"', rules)] if "null" in kinds else []
    for branch in branches:
        allowed = kinds_of(branch, root)
        if "string" in allowed:
            values.append(_terminal(_bare_string(branch) + unlike, rules))
        if others := allowed - {"string", "null"}:
            typed = {"allOf": [branch, {"type": sorted(others)}]}
            values.append(f"{json_term(rerooted(typed, root))} {_END}")
    return values


def _terminal(value: str, rules: list[str]) -> str:
    name = f"VALUE_{len(rules)}"
    rules.append(f"{name}: ({value}) {_END}")
    return name


def _branches(schema: Mapping[str, Any], root: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Its alternatives, each free of references and further alternatives at its top."""
    branches: list[Mapping[str, Any]] = []
    pending = [dict(schema)]
    for visits, each in enumerate(pending):
        if visits == _MAX_BRANCHES:
            raise ValueError("a parameter has too many alternatives, or refers to itself")
        if "$ref" in each:
            if not isinstance(referred := target(root, reference := each.pop("$ref")), Mapping):
                raise ValueError(f"the reference {reference!r} leads nowhere")
            pending.append({**referred, **each})
        elif isinstance(parts := each.get("allOf"), list) and len(parts) == 1:
            pending.append({**_mapping(each.pop("allOf")[0]), **each})
        elif isinstance(parts := each.pop("anyOf", None) or each.pop("oneOf", None), list):
            pending += [{**_mapping(part), **each} for part in parts]
        else:
            branches.append(each)
    return branches


def _bare_string(schema: Mapping[str, Any]) -> str:
    from llguidance import regex_to_lark

    if unsupported := schema.keys() & _STRING_LOGIC:
        raise ValueError(f"this model's calls cannot follow {min(unsupported)} for a string")
    terms = ["BARE"]
    if isinstance(values := [schema["const"]] if "const" in schema else schema.get("enum"), list):
        terms.append("(" + " | ".join(quoted(v) for v in values if isinstance(v, str)) + ")")
    if schema.keys() & {"minLength", "maxLength"}:
        least, most = schema.get("minLength", 0), schema.get("maxLength")
        if not all(isinstance(count, int) for count in (least, most or 0)):
            raise ValueError("minLength and maxLength must be whole numbers")
        terms.append(f"/(?s:.{{{least},{'' if most is None else most}}})/")
    if "pattern" in schema:
        terms.append(f"/{regex_to_lark(_whole(str(schema['pattern'])), 'dw')}/")
    return " & ".join(terms)


def _whole(pattern: str) -> str:
    """A schema's pattern may match anywhere in a string, but a grammar's must match it all."""
    starts, ends = pattern.startswith("^"), pattern.endswith("$") and not pattern.endswith("\\$")
    middle = pattern[starts : len(pattern) - ends]
    return "(?s:.*)" * (not starts) + f"(?:{middle})" + "(?s:.*)" * (not ends)


def _mapping(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}
