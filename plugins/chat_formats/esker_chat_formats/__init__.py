"""The built-in chat formats."""

from typing import TYPE_CHECKING

from esker.hooks import hookimpl

if TYPE_CHECKING:
    from esker.chat import ChatFormat


@hookimpl
def esker_chat_formats() -> "list[ChatFormat]":
    from .granite import GRANITE
    from .qwen_json import QWEN_JSON
    from .qwen_xml import QWEN_XML

    return [GRANITE, QWEN_JSON, QWEN_XML]
