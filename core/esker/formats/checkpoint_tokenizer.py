"""Turns a checkpoint's tokenizer and chat template into GGUF metadata."""

from pathlib import Path
from typing import Any

from ..errors import ModelFileError
from .checkpoint import read_config, read_json
from .model_file import quoted
from .vocabulary import (
    CHAT_TEMPLATE,
    GPT2_WORDS,
    PREFIX,
    SINGLE_DIGITS,
    SPLITTINGS,
    Splitting,
    TokenType,
)

TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "generation_config.json",
    "chat_template.jinja",
)

_USE_GGUF = "Use a GGUF build of the model."


def tokenizer_metadata(folder: Path, vocabulary_size: int) -> dict[str, Any]:
    """A checkpoint with no tokenizer at all gives a model that takes token ids."""
    if not any((folder / name).exists() for name in ("tokenizer.json", "tokenizer_config.json")):
        return {PREFIX + "model": "none"}
    try:
        return _metadata(folder, vocabulary_size)
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise ModelFileError(
            f"{folder}: the tokenizer's files are damaged ({quoted(error)}). Download them again."
        ) from error


def _metadata(folder: Path, vocabulary_size: int) -> dict[str, Any]:
    path = folder / "tokenizer.json"
    tokenizer = read_json(path)
    settings = read_json(folder / "tokenizer_config.json", required=False)
    splitting = _splitting_name(path, tokenizer)
    tokens, types = _tokens(path, tokenizer, settings, vocabulary_size)
    merges = tokenizer["model"]["merges"]
    special = _special_ids(folder, settings, tokens)
    values: dict[str, Any] = {
        "model": "gpt2",
        "pre": splitting,
        "normalizer.nfc": SPLITTINGS[splitting].nfc,
        "tokens": tokens,
        "token_type": types,
        "merges": [merge if isinstance(merge, str) else " ".join(merge) for merge in merges],
        "add_bos_token": _adds_bos(tokenizer, settings) and "bos_token_id" in special,
        **special,
    }
    template = _chat_template(folder, settings)
    "".join([*tokens, *values["merges"], template]).encode()  # all must be text, without surrogates
    metadata = {PREFIX + key: value for key, value in values.items()}
    return metadata | ({CHAT_TEMPLATE: template} if template else {})


def _steps(component: dict[str, Any] | None, key: str) -> list[dict[str, Any]]:
    if component is None:
        return []
    return list(component[key]) if component["type"] == "Sequence" else [component]


def _splitting_name(path: Path, tokenizer: dict[str, Any]) -> str:
    steps = _steps(tokenizer.get("pre_tokenizer"), "pretokenizers")
    normalizers = [step["type"] for step in _steps(tokenizer.get("normalizer"), "normalizers")]
    model = tokenizer["model"]
    if model.get("type", "BPE") != "BPE" or not steps or steps[-1]["type"] != "ByteLevel":
        raise ModelFileError(f"{path}: esker converts only byte-level BPE tokenizers. {_USE_GGUF}")
    patterns = tuple(pattern for step in steps for pattern in _patterns(step))
    found = Splitting(patterns, bool(normalizers), bool(model.get("ignore_merges")))
    for name, splitting in SPLITTINGS.items():
        if splitting == found and normalizers in ([], ["NFC"]):
            return name
    raise ModelFileError(f"{path}: esker does not know how it splits text. {_USE_GGUF}")


def _patterns(step: dict[str, Any]) -> list[str]:
    match step:
        case {"type": "ByteLevel", "add_prefix_space": False}:
            return [GPT2_WORDS] if step.get("use_regex", True) else []
        case {"type": "Digits", "individual_digits": True}:
            return [SINGLE_DIGITS]
        case {"type": "Split", "pattern": {"Regex": str(pattern)}, "behavior": "Isolated"}:
            return [pattern]
    return ["unknown"]


def _tokens(
    path: Path, tokenizer: dict[str, Any], settings: dict[str, Any], size: int
) -> tuple[list[str], list[int]]:
    entries = {i: (text, TokenType.NORMAL) for text, i in tokenizer["model"]["vocab"].items()}
    added = {int(i): token for i, token in settings.get("added_tokens_decoder", {}).items()}
    added |= {token["id"]: token for token in tokenizer.get("added_tokens", [])}
    for i, token in added.items():
        kind = TokenType.CONTROL if token.get("special") else TokenType.USER_DEFINED
        entries[i] = (token["content"], kind)
    if max(entries) >= size:
        raise ModelFileError(
            f"{path}: it has the token {max(entries)}, but the model has only {size} embeddings."
            " Use the tokenizer of these weights."
        )
    listed = [entries.get(i) or (f"[PAD{i}]", TokenType.UNUSED) for i in range(size)]
    return [text for text, _ in listed], [int(kind) for _, kind in listed]


def _special_ids(folder: Path, settings: dict[str, Any], tokens: list[str]) -> dict[str, int]:
    paths = [folder / "config.json", folder / "generation_config.json"]
    configs = [read_config(path).metadata for path in paths if path.exists()]

    def candidates(role: str) -> list[int]:
        named = settings.get(f"{role}_token")
        text = named["content"] if isinstance(named, dict) else named
        ids: list[Any] = [tokens.index(text)] if text in tokens else []
        for config in configs:
            listed = config.get(f"{role}_token_id")
            ids += listed if isinstance(listed, list) else [listed]
        return [i for i in dict.fromkeys(ids) if isinstance(i, int) and 0 <= i < len(tokens)]

    # GGUF has no list of end tokens, but three keys that all end a reply.
    keys = {"bos": ["bos"], "pad": ["padding"], "eos": ["eos", "eot", "eom"]}
    return {
        f"{key}_token_id": token
        for role in keys
        for key, token in zip(keys[role], candidates(role), strict=False)
    }


def _adds_bos(tokenizer: dict[str, Any], settings: dict[str, Any]) -> bool:
    steps = _steps(tokenizer.get("post_processor"), "processors")
    in_template = any("SpecialToken" in step["single"][0] for step in steps if step.get("single"))
    return in_template or bool(settings.get("add_bos_token"))


def _chat_template(folder: Path, settings: dict[str, Any]) -> str:
    if (path := folder / "chat_template.jinja").is_file():
        return path.read_text(encoding="utf-8-sig")
    template = settings.get("chat_template") or ""
    if isinstance(template, list):
        template = {each["name"]: each["template"] for each in template}.get("default", "")
    return template
