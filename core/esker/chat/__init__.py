"""Requests become prompts, and tokens become events. These names are for chat formats."""

from .events import CallArguments, CallOpened
from .format import CallReader, ChatFormat, Tags, Verbatim, json_term
from .request import Tool

__all__ = [
    "CallArguments",
    "CallOpened",
    "CallReader",
    "ChatFormat",
    "Tags",
    "Tool",
    "Verbatim",
    "json_term",
]
