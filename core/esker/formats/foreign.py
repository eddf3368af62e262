"""Says what a file is when it is not the model file that was expected."""

_GET_GGUF = "Give a .gguf file, a checkpoint folder or org/repo."


def describe_foreign(head: bytes, expected: str = "GGUF") -> str:
    """The cause and the remedy, from a file's first bytes."""
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not head:
        return "the file is empty. Download it again."
    if head[8:10] == b'{"' and not any(head[4:8]):
        return (
            "this is a safetensors file, not GGUF. Give the folder that holds it and config.json."
        )
    if text.startswith(b"version https://git-lfs"):
        return "this is a Git LFS pointer, not the model. Run `git lfs pull` in its repository."
    if text.startswith((b"<!doctype", b"<html", b"<?xml", b"<head")):
        return "this is a web page, not the model. Fetch it with `esker pull org/repo:quant`."
    if head[:4] in (b"lmgg", b"fmgg", b"tjgg", b"algg"):
        return "this is the GGML format that came before GGUF. Get a GGUF build of the model."
    if head.startswith((b"PK\x03\x04", b"\x80\x02")):
        return f"this is a zip archive or a PyTorch file, not {expected}. {_GET_GGUF}"
    if not any(head):
        return "the file starts with zeros, as an unfinished download does. Download it again."
    return f"this is not a {expected} file (it starts with {head[:8]!r}). {_GET_GGUF}"
