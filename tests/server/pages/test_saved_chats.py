"""Nothing that was said is lost: not by a reload, a second tab, a slip or a bad file."""

import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.server.asking import wait_for_load
from tests.server.pages.using import (
    LONG_REPLY,
    answer_of,
    ask,
    button,
    draft,
    ended,
    expect_texts,
    send,
)
from tests.server.server_rig import serving, wait_until

pytestmark = pytest.mark.slow

VERSION_1 = Path(__file__).with_name("chats_1.json")
SAVED_TEXT = """async () => {
    const { everyChat } = await import("./assets/chat/store.js");
    return (await everyChat()).flatMap((chat) => chat.messages.map(({ text }) => text)).join();
}"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("chat"), "--context", 32768, "--draft", "none") as server:
        yield server


def titles(page):
    return page.locator("#chats a")


def import_text(page, text):
    file = {"name": "chats.json", "mimeType": "application/json", "buffer": text.encode()}
    page.locator("#import-file").set_input_files(file)
    return page.get_by_role("alert")


def test_a_reload_keeps_the_chats_the_draft_and_half_a_reply(server, visit):
    page = visit(server)
    ask(page, server, "Old?", "Yes.")
    button(page, "New chat").click()
    server.script(LONG_REPLY)
    send(page, "New? [[do:slow_down]]")
    draft(page).fill("Not sent yet")
    wait_until(lambda: "and so on" in page.evaluate(SAVED_TEXT))
    page.reload()
    reply = page.locator(".answer")
    expect(answer_of(reply)).to_contain_text("and so on")
    expect(reply).to_contain_text("Unfinished")
    expect(draft(page)).to_have_value("Not sent yet")
    wait_for_load(server, 0)
    titles(page).get_by_text("Old?").click()
    expect_texts(page, "Old?", "Yes.")


def test_a_reply_goes_on_while_another_chat_is_open(server, visit):
    page = visit(server)
    server.script(LONG_REPLY)
    expect(send(page, "Long [[do:slow_down]]")).to_contain_text("and so on")
    button(page, "New chat").click()
    ask(page, server, "Short", "Done.")
    expect_texts(page, "Short", "Done.")
    page.go_back()
    shown = len(answer_of(page.locator(".answer[aria-busy=true]")).inner_text())
    wait_until(lambda: len(answer_of(page.locator(".answer")).inner_text()) > shown)


def test_a_look_at_the_monitor_keeps_the_chat_and_its_reply(server, visit):
    page = visit(server)
    ask(page, server, "Hello", "Hi.")
    for name in ("Monitor", "Chat"):
        page.get_by_role("link", name=name, exact=True).click()
    expect_texts(page, "Hello", "Hi.")
    server.script(LONG_REPLY)
    send(page, "Long [[do:slow_down]]")
    with page.expect_popup() as monitor:
        page.get_by_role("link", name="Monitor").click()
    expect(monitor.value.locator("#slots")).to_contain_text("writing")


def test_a_second_tab_follows_and_never_overwrites(server, visit):
    first = visit(server)
    ask(first, server, "Shared [[do:recover]]", "One.")
    (second := first.context.new_page()).goto(first.url)
    ask(first, server, "More?", "Two.")
    expect(second.locator(".answer")).to_have_count(2)

    draft(second).press("ArrowUp")  # while it edits, it does not follow
    ask(first, server, "From the first", "Three.")
    server.script("Four.")
    second.get_by_label("Your message").fill("From the second")
    second.keyboard.press("Enter")
    ended(second)
    expect(titles(first)).to_have_count(2)
    assert {"Three.", "Four."} <= set(first.evaluate(SAVED_TEXT).split(","))


def test_a_second_tab_may_rename_a_chat_whose_reply_is_being_written(server, visit):
    first = visit(server)
    server.script(LONG_REPLY)
    expect(send(first, "Long [[do:slow_down]]")).to_contain_text("and so on")
    (second := first.context.new_page()).goto(first.url)
    button(second, "Rename").click()
    second.keyboard.type("Renamed\n")
    expect(titles(first)).to_have_text(["Renamed"])
    button(first, "Stop").click()
    expect(second.locator(".answer")).to_contain_text("Stopped")
    expect(titles(second)).to_have_text(["Renamed"])


def test_a_chat_is_renamed_and_its_deletion_undone(server, visit):
    page = visit(server)
    ask(page, server, "Hello", "Hi.")
    button(page, "Rename").click()
    page.keyboard.type("Greeting\n")
    expect(page).to_have_title("Greeting · esker")
    button(page, "New chat").click()
    ask(page, server, "Later", "Yes.")
    titles(page).first.hover()
    button(page, "Delete").dblclick(delay=200)
    expect(titles(page)).to_have_text(["Greeting"])
    titles(page).hover()
    button(page, "Delete").click()
    expect(titles(page)).to_have_count(0)
    for _ in "ab":
        button(page, "Undo").first.click()
    expect(titles(page)).to_have_text(["Later", "Greeting"])
    page.reload()
    titles(page).last.click()
    expect_texts(page, "Hello", "Hi.")


def test_version_1_opens_whole_and_is_exported_as_it_came(server, visit):
    page = visit(server)
    expect(import_text(page, "\ufeff" + VERSION_1.read_text())).to_contain_text("1 new chat.")
    titles(page).click()
    expect_texts(page, "What is this?", "An esker.")
    figures = "61.8 tokens/s · 9 tokens · prompt of 40 (32 cached) at 513/s"
    expect(page.locator(".figures")).to_have_text(figures)
    expect(page.locator(".thinking")).to_have_text("Thought for 2 sIt winds.")
    assert page.locator(".question img").evaluate("image => image.naturalWidth") == 1
    with page.expect_download() as download:
        button(page, "Export").click()
    assert json.loads(download.value.path().read_text()) == json.loads(VERSION_1.read_text())

    expect(import_text(page, VERSION_1.read_text())).to_contain_text("0 new chats")
    import_text(page, VERSION_1.read_text().replace("A hi", "A hill"))
    expect(titles(page)).to_have_count(2)
    button(page, "Earlier version").click()
    expect(page.locator(".answer")).to_contain_text("A hiThe engine was killed.")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"chats": [', "", "not a file that Export wrote"),
        ('"version": 1', '"version": 2', "later esker"),
        ('"parent": null', '"parent": 2', "damaged"),
        ('"leaf": 2', '"leaf": 3', "damaged"),
        ("data:image/png;base64,", "https://example.org/?", "damaged"),
        ('"tokens": 9', '"tokens": {}', "damaged"),
    ],
)
def test_a_bad_file_is_refused_whole(server, visit, old, new, words):
    page = visit(server)
    expect(import_text(page, VERSION_1.read_text().replace(old, new))).to_contain_text(words)
    assert page.evaluate(SAVED_TEXT) == ""


def test_a_browser_that_stores_nothing_still_chats_and_says_so(server, visit):
    page = visit(server)
    page.add_init_script(
        """for (const name of ["indexedDB", "localStorage", "sessionStorage"])
            Object.defineProperty(window, name, { get() { throw new Error("Denied."); } });"""
    )
    page.reload()
    expect(answer_of(ask(page, server, "Hello", "Hi."))).to_have_text("Hi.")
    expect(page.get_by_role("alert")).to_contain_text("could not be saved")


def test_a_version_that_found_no_room_leaves_the_saved_chat_whole(server, visit):
    page = visit(server)
    ask(page, server, "Hello [[do:recover]]", "One.")
    page.evaluate(
        """() => {
        const { put } = IDBObjectStore.prototype;
        IDBObjectStore.prototype.put = function (value) {
            if (value.messages?.length > 2) throw new DOMException("Full.", "QuotaExceededError");
            return put.call(this, value);
        };
    }"""
    )
    server.script("Two.")
    button(page, "Regenerate").click()
    expect_texts(page, "Hello [[do:recover]]", "Two.")
    ended(page)
    expect(page.get_by_role("alert")).to_contain_text("could not be saved")
    for name in ("Earlier version", "Later version"):
        button(page, name).click()
    page.evaluate(SAVED_TEXT)  # waits for those writes
    page.reload()
    expect_texts(page, "Hello [[do:recover]]", "One.")
