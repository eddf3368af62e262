"""Prompters over a tiny vocabulary, with templates that behave as the real families' do."""

import json
from functools import cache

import numpy as np

from esker.api.prompting import Prompter
from esker.chat.events import CallArguments, CallOpened, Ended, Reasoning, Text
from esker.chat.request import Message, Request, Tool
from esker.formats import Tokenizer
from esker.formats.vocabulary import TokenType
from tests.api.rig import model_file

# Like Qwen's hybrids: one system message, first; reasoning only since the user last spoke.
_QWEN = """
{%- set effort = reasoning_effort | default('xhigh') %}
{%- if effort not in ['low', 'medium', 'xhigh'] %}{{ raise_exception('No such effort') }}{% endif %}
{%- set seen = namespace(user=-1) %}
{%- for m in messages %}{% if m.role == 'user' %}{% set seen.user = loop.index0 %}{% endif %}
{%- endfor %}
{%- if seen.user < 0 %}{{ raise_exception('No user') }}{% endif %}
{{- '<|im_start|>system\\nEffort: ' + effort }}
{%- for tool in tools or [] %}{{ '\\n' + tool | tojson }}{% endfor %}
{%- if messages[0].role == 'system' %}{{ '\\n' + messages[0].content }}{% endif %}
{{- '<|im_end|>\\n' }}
{%- for m in messages %}
  {%- if m.role == 'user' %}{{ '<|im_start|>user\\n' + m.content | trim + '<|im_end|>\\n' }}
  {%- elif m.role == 'tool' %}
    {{- '<|im_start|>user\\n<tool_response>\\n' + m.content + '\\n</tool_response><|im_end|>\\n' }}
  {%- elif m.role == 'assistant' %}
    {{- '<|im_start|>assistant\\n' }}
    {%- if loop.index0 > seen.user or preserve_thinking %}
      {{- '<think>\\n' + m.reasoning_content | default('') | trim + '\\n</think>\\n\\n' }}
    {%- endif %}
    {{- m.content | trim }}
    {%- for call in m.tool_calls | default([]) | map(attribute='function') %}
      {{- ('\\n\\n' if m.content else '') if loop.first else '\\n' }}
      {{- '<tool_call>\\n' }}CALL{{ '\\n</tool_call>' }}
    {%- endfor %}
    {{- '<|im_end|>\\n' }}
  {%- elif not (m.role == 'system' and loop.first) %}{{ raise_exception('Misplaced ' + m.role) }}
  {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}
  {{- '<|im_start|>assistant\\n<think>\\n' }}
  {{- ('\\n</think>\\n\\n' if enable_thinking is false else '') }}
{%- endif %}"""
_XML_CALL = """{{ '<function=' + call.name + '>\\n' }}
{%- for key, value in call.arguments | items %}
  {{- '<parameter=' + key + '>\\n' + (value if value is string else value | tojson) }}
  {{- '\\n</parameter>\\n' }}
{%- endfor %}</function>"""
_JSON_CALL = """{"name": "{{ call.name }}", "arguments": {{ call.arguments | tojson }}}"""
_GRANITE = """
{%- if messages[0].role != 'system' %}
  {{- '<|start_of_role|>system<|end_of_role|>' + strftime_now('%Y-%m-%d') }}
  {{- (' Call with <|tool_call|>.' if tools else '') + '<|im_end|>\\n' }}
{%- endif %}
{%- if tools %}{{ '<|start_of_role|>tools<|end_of_role|>' + tools | tojson + '<|im_end|>\\n' }}
{%- endif %}
{%- for m in messages %}
  {{- '<|start_of_role|>' + m.role + '<|end_of_role|>' + m.content + '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}<|start_of_role|>assistant<|end_of_role|>{% endif %}"""

_QWEN_TAGS = dict.fromkeys(
    ["<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"], TokenType.USER_DEFINED
)
_GRANITE_TAGS = dict.fromkeys(
    ["<|start_of_role|>", "<|end_of_role|>", "<|tool_call|>"], TokenType.CONTROL
)
# Tokens that straddle the formats' borders, as a real vocabulary's do.
_PIECES = ['{"', '":', '",', '"}', "}}", ">Ċ", "ĊĊ", "</", "parameter", "function", ">[", "Ċ<"]
FAMILIES = {
    "xml": (_QWEN.replace("CALL", _XML_CALL), _QWEN_TAGS),
    "xml-spelled": (_QWEN.replace("CALL", _XML_CALL), {}),
    "json": (_QWEN.replace("CALL", _JSON_CALL), _QWEN_TAGS),
    "granite": (_GRANITE, _GRANITE_TAGS),
}
ASK = (Message("user", "Hello"),)


def tool(name, strict=False, **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return Tool(name, "", {**schema, "additionalProperties": False}, strict)


class Model:
    def __init__(self, template, tags=_QWEN_TAGS):
        metadata = model_file().metadata
        tokens = list(metadata["tokenizer.ggml.tokens"])
        types = np.array(metadata["tokenizer.ggml.token_type"])
        new = {**tags, **{piece: TokenType.NORMAL for piece in _PIECES if piece not in tokens}}
        for token, (text, kind) in enumerate(new.items(), len(tokens) - len(new)):
            tokens[token], types[token] = text, kind
        changes = {"ggml.tokens": tokens, "ggml.token_type": types, "chat_template": template}
        self.file = model_file({f"tokenizer.{key}": value for key, value in changes.items()})
        self.tokenizer = Tokenizer(self.file)
        self.prompter = Prompter(self.file, self.tokenizer)
        self.end = self.tokenizer.tags["<|im_end|>"]
        self._tags = {token: tag for tag, token in self.tokenizer.tags.items()}
        spellings = map(self.tokenizer.token_bytes, range(len(tokens)))
        self.by_bytes = {b: t for t, b in enumerate(spellings) if b and t not in self._tags}

    def prepare(self, messages=ASK, context=100_000, **fields):
        return self.prompter.prepare(Request(messages=messages, **fields), context)

    def prompt(self, messages=ASK, **fields):
        return self.prepare(messages, **fields)[0].tokens

    def encode(self, text):
        """Tags become tokens."""
        return self.tokenizer.encode(text, special=True)

    def spell(self, tokens):
        """Tags' tokens are shown in guillemets."""
        spelled = (
            f"«{self._tags[t]}»".encode() if t in self._tags else self.tokenizer.token_bytes(t)
            for t in tokens
        )
        return b"".join(spelled).decode(errors="replace")

    def read(self, reply, reason="stop", **fields):
        """`reply` is text or tokens. Unless told otherwise, the model does not think."""
        _, parser = self.prepare(**{"effort": "none", **fields})
        tokens = self.encode(reply) if isinstance(reply, str) else reply
        return Read([e for t in tokens for e in parser.push(t, None)] + parser.finish(reason))


@cache
def model(family):
    return Model(*FAMILIES[family])


class Read:
    """A reply's events, joined."""

    def __init__(self, events):
        *self.events, self.ended = events
        assert isinstance(self.ended, Ended) and not self._all(Ended)
        self.reasoning = "".join(event.text for event in self._all(Reasoning))
        self.text = "".join(event.text for event in self._all(Text))
        opened = self._all(CallOpened)
        assert [call.index for call in opened] == list(range(len(opened)))
        pieces = self._all(CallArguments)
        self.written = [
            (call.name, "".join(p.text for p in pieces if p.index == call.index)) for call in opened
        ]

    @property
    def calls(self):
        return [(name, json.loads(arguments)) for name, arguments in self.written]

    @property
    def whole(self):
        return self.reasoning, self.text, self.written, self.ended.reason, self.ended.stop_string

    def _all(self, kind):
        return [event for event in self.events if isinstance(event, kind)]
