"""Records what transformers makes of some texts and chats, so that the tests need no transformers.

Run it with a Python that has transformers. It also trains the small tokenizers, on these texts.
"""

import json
from pathlib import Path

from transformers import AutoTokenizer, Qwen2Tokenizer, Qwen3_5Tokenizer

RECORDED = Path(__file__).parent / "recorded"
GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"

TEXTS = [
    "",
    "What is the capital of France? It's Paris, they'LL say.",
    "Größere Bären wandern über Flüsse; l'été à Besançon, ¿qué tal?",
    "Ледник оставил длинную гряду. Ο παγετώνας έλιωσε.",  # noqa: RUF001
    "冰川留下了一道长长的山脊。氷河が溶けた。빙하가 녹았다.",
    "ذاب النهر الجليدي. हिमनद पिघल गया। ธารน้ำแข็ง",
    "def area(r):\n\tif r <= 0:\r\n        return  0.0\n    return 3.14159 * r**2  # ok\n\n\n",
    'for (int i = 0; i < 1024; ++i) { s += "\\n"; }',
    "a  123 x\n\n  45 ½² ١٢٣ 1,000,000",
    "🦙 👩‍👩‍👧 🇫🇮 ❤️ ✅",
    "e\u0301te\u0301 \u00a0\u2003 \ufeff\x00\x1b[0m\x7f",
    "<think>so</think> <|im_end|> <|end_of_text|><|start_of_role|>",
]
SYSTEM = {"role": "system", "content": "Be brief."}
CHATS = [
    {"messages": [SYSTEM, {"role": "user", "content": "  Größe? 🦙 1 < 2 <"}]},
    {
        "messages": [
            SYSTEM,
            {"role": "user", "content": "Hi"},
            {"role": "assistant", "content": "<think>hm</think>\nHello.\n"},
            {"role": "user", "content": ""},
        ],
        "add_generation_prompt": False,
    },
    {
        "messages": [SYSTEM, {"role": "user", "content": "Weather?"}],
        "tools": [{"name": "météo", "description": "<b>Sun & rain</b>", "parameters": {}}],
    },
]
TEMPLATE = """\
{% if tools %}
    {{- '<|im_start|>tools\\n' + tools | tojson + tools | tojson(ensure_ascii=true, indent=1) }}
{% endif %}
{% for message in messages %}
    {% if message.role not in ['system', 'user', 'assistant'] %}
        {{ raise_exception('Unknown role: ' + message.role) }}
    {% elif not message.content %}
        {% continue %}
    {% endif %}
<|im_start|>{{ message.role }}
    {% generation %}
{{ message.content.split('</think>')[-1] | trim }}{{ eos_token }}
    {% endgeneration %}
{% endfor %}
{% if add_generation_prompt %}
<|im_start|>assistant
{% endif %}
"""


def small_tokenizer(kind, texts, folder):
    tokenizer = kind().train_new_from_iterator(texts, 400, show_progress=False)
    controls = {"eos_token": "<|im_end|>", "additional_special_tokens": ["<|im_start|>"]}
    tokenizer.add_special_tokens(controls)
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(folder)
    saved = folder / "tokenizer.json"
    saved.write_text(json.dumps(json.loads(saved.read_bytes()), ensure_ascii=False) + "\n", "utf-8")
    return AutoTokenizer.from_pretrained(folder)


def record(name, tokenizer):
    def chat_ids(messages, add_generation_prompt=True, **variables):
        return tokenizer.apply_chat_template(
            messages, add_generation_prompt=add_generation_prompt, **variables
        )["input_ids"]

    cases = {
        "texts": [
            {
                "text": text,
                "special": tokenizer.encode(text),
                "plain": tokenizer.encode(text, split_special_tokens=True),
            }
            for text in TEXTS
        ],
        "chats": [{"request": chat, "ids": chat_ids(**chat)} for chat in CHATS],
    }
    (RECORDED / f"{name}.json").write_text(json.dumps(cases, ensure_ascii=False) + "\n", "utf-8")


if __name__ == "__main__":
    record("small", small_tokenizer(Qwen2Tokenizer, TEXTS[:-1], RECORDED / "tokenizer"))
    with_marks = TEXTS[5:6] * 9  # which this one keeps with their letters
    record("qwen35", small_tokenizer(Qwen3_5Tokenizer, with_marks, RECORDED / "qwen35_tokenizer"))
    record("granite", AutoTokenizer.from_pretrained(GRANITE))
