"""The page's Markdown against markdown-it-py's, on the project's own manual and on hard cases."""

from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt

from tests.server.server_rig import ROOT

pytestmark = pytest.mark.slow

RENDER = """async ([text, step]) => {
    const view = new (await import("./assets/markdown/view.js")).MarkdownView();
    for (let end = step; end < text.length; end += step) view.update(text.slice(0, end));
    view.update(text);
    for (const caption of view.node.querySelectorAll("figcaption")) caption.remove();
    return view.node.innerHTML;
}"""
CASES = [
    "*a* **b** ***c*** _d_ __e__ ~~f~~ *g **h** i* **j *k* l** *m**n**o* ***p** q*",
    "snake_case_name, 2 * 3 * 4, a*b*c, **open, _one_two, **(bold)**: **x:** y, * a*",
    "`a` `` b`c `` ` open **`d`** `*e*` \\*f\\* \\` a\\b",
    '[a](https://example.org/x_(y)) [*b*](mailto:a@example.org) [c] [d](https://example.org "t")',
    "<https://example.org/a> [x [y] z](https://example.org) *[a*](https://example.org)",
    "# One\n## Two ##\n####### Seven\n#Tag\n\nThree\n===\nFour\n---\n\n---\n* * *",
    "- a\n- b\n  - c\n    1. d\n    2. e\n- f\n\n1. g\n\n2. h\n\n7) i\n8) j",
    "1. **Step**\n   text\n\n   ```py\n   x = 1\n\n   y = 2\n   ```\n2. Next\nlazy\n\nAfter",
    "Text\n- tight\n+ other\n\nIn\n2024. it was\n\n-\n- x\n\n10. a\n    - b",
    "* a\n\t* b\n* c\n\n\n* d",
    "> quote\nlazy\n> > deep\n>\n> - item\n> ```\n> code\n> ```\nout",
    "````md\n```js\ninner\n```\n````\n~~~\n*x*\n~~~\n\n    indented\n\n    more\n\ntext",
    "Intro\n| a | b | c |\n|:--|:-:|--:|\n| `x\\|y` | **z** |\n| 1 | 2 | 3 | 4 |",
    "a | b\n--|--\nc | d",
    "one\r\ntwo  \nthree\\\nfour\n\n```\nnever closed",
]


class Outline(HTMLParser):
    """The tags and the words, without the page's wrappers."""

    def __init__(self, html):
        super().__init__()
        self.parts = []
        self.feed(html)
        self.parts = [part.strip() for part in self.parts if part.strip()]

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        side = given.get("class") or given.get("style", "").removeprefix("text-align:")
        detail = {"a": given.get("href"), "ol": given.get("start", "1"), "td": side}.get(tag)
        if tag not in ("figure", "div", "span"):
            self.parts += [f"<{tag} {detail}>", ""]

    def handle_endtag(self, tag):
        if tag not in ("figure", "div", "span", "br", "hr"):
            self.parts += [f"</{tag}>", ""]

    def handle_data(self, data):
        self.parts[-1] += data


@pytest.fixture
def render(keyed, visit):
    page = visit(keyed)
    return lambda text, step=1 << 30: page.evaluate(RENDER, [text, step])


def reference(text):
    options = {"html": False, "breaks": True}
    return MarkdownIt("commonmark", options).enable(["table", "strikethrough"]).render(text)


def test_hard_cases_agree_whole_and_as_they_arrive(render):
    for text in CASES:
        assert Outline(render(text)).parts == Outline(reference(text)).parts
        assert render(text, step=1) == render(text)


def test_the_manual_agrees(render):
    pages = sorted((ROOT / "docs").glob("*.md"))
    assert len(pages) > 10
    for page in pages:
        text = page.read_text().replace("![", "[").replace("](", "](https://example.org/")
        assert Outline(render(text)).parts == Outline(reference(text)).parts, page.name


def test_tex_is_left_as_it_was_written_and_prices_are_not_tex(render):
    inline = r"\(a_1 * b_2 * c\), \[ y^{*} z^{*} \], $$2 \{x\} \\ c*d*$$ and $x^*_1 y^*$"
    assert Outline(render(inline)).parts[1] == inline
    assert r"a \\ *b*" in Outline(render("$$\na \\\\ *b*\n$$")).parts
    assert "<strong>" in render("$5 or **more**, up to 9$")


def test_displayed_tex_may_share_a_line_with_its_marks(render):
    tex = "a^* \\\\\n+ \\{b\\}^*"
    for start, end in (("$$", "$$"), ("\\[", "\\]")):
        for before, after in (("", ""), ("\n", " "), (" ", "\n"), ("\n", "\n")):
            parts = Outline(render(f"So\n{start}{before}{tex}{after}{end}\n**Next**")).parts
            assert tex in parts
            assert "<strong None>" in parts
    assert "<strong>" in render("\\[\nx\n\\].\n**Next**")
    assert "<pre" not in render("$$ is the shell's id.\n\nSo print $$.")
    long = "$$" + r"a \\ " * 200 + "$$"
    assert long in Outline(render(long)).parts


def test_bare_addresses_become_links_without_their_punctuation(render):
    parts = Outline(
        render("See (https://example.org/a_b), or **https://example.org/c_(d)**.")
    ).parts
    links = [part for part in parts if part.startswith("<a ")]
    assert links == ["<a https://example.org/a_b>", "<a https://example.org/c_(d)>"]


def test_code_is_coloured_by_its_language(render):
    html = render("```python\ndef f(): return '#' # 2\n```")
    for kind, text in ("keyword", "def"), ("call", "f"), ("string", "'#'"), ("comment", "# 2"):
        assert f'<span class="{kind}">{text}</span>' in html


def test_no_repetition_hangs_the_page(keyed, visit):
    page = visit(keyed)
    pieces = [
        "[",
        "*a ",
        "a* ",
        "*a _b ",
        "> ",
        "- ",
        "`a``",
        "[a](",
        "|",
        "| a\n|-\n",
        "$a ",
        "\\(",
    ]
    pieces += [
        "# ",
        "#",
        " ",
        "\n",
        "-",
        "- a\n",
        "http://a",
        "[a](https://a.org)",
        "'\\",
        "1. ",
        '"\\',
        "\\[",
        "$$a",
        "\\[a\n",
    ]
    for start in ("", "```c\n", "# "):
        for piece in pieces:
            text = start + piece * (49_000 // len(piece)) + "x"
            timed = f"async (text) => {{ const at = Date.now(); await ({RENDER})([text, 1e9]);"
            assert page.evaluate(timed + " return Date.now() - at; }", text) < 2000, (start, piece)
