"""What every screen has in common, driven in Chromium."""

import os

from playwright.sync_api import expect

from tests.browser import fits_the_width
from tests.studio.page_support import PHONE
from tests.studio.support import call, rewrite_header
from tests.support import checkpoints_of

MARKUP = "<img src=x onerror=document.title=1>"


def test_names_stay_text_on_a_phone_in_the_dark(page, visit, studio, add_run):
    name = f"{MARKUP} & #{'long' * 12}" if os.name == "posix" else f"a&amp;b #{'long' * 12}"
    spec = add_run(name, "fast", "conditional") | {"seed": 1}
    rewrite_header(name, classes=[MARKUP, "b", "c"])
    call(studio, "POST", "stars", spec | {"class": 0})
    page.set_viewport_size(PHONE)
    page.emulate_media(color_scheme="dark")
    visit()

    def check(*texts):
        for text in texts:
            expect(page.locator("main")).to_contain_text(text)
        assert fits_the_width(page) and page.locator("[onerror]").count() == 0

    check(name)
    page.locator(".cover").click()
    check(name, "Explore checkpoint 1")
    page.get_by_role("link", name="Compare").click()
    check(name, "--seeds 0-11")
    page.get_by_role("link", name="Collect").click()
    page.get_by_text("Options and commands").click()
    check(name, "1 picture", "--sheet")
    page.get_by_role("link", name="Seed 1").click()
    check(name, f"--class '{MARKUP}'" if os.name == "posix" else MARKUP)
    expect(page.locator(".stage .picture")).to_be_in_viewport(ratio=1)
    assert page.get_by_role("slider", name="Spread").bounding_box()["width"] > 100
    assert page.locator(".inspector code").evaluate("(c) => c.scrollHeight <= c.clientHeight")
    page.get_by_label("Close (Esc)").click()

    expect(page.locator("body")).to_have_css("background-color", "rgb(19, 19, 20)")
    page.get_by_label("Light or dark").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 245, 244)")


def test_the_page_shows_nothing_until_it_has_had_the_token(page, studio, add_run):
    add_run("private")
    bookmark = f"{studio.base_url}/#/run?run=private"
    page.goto(bookmark)
    expect(page.get_by_role("alert")).to_contain_text("Open the whole address")
    other_tab = page.context.new_page()
    other_tab.goto(f"{studio.base_url}/?{studio.params}")
    expect(other_tab.locator(".card")).to_contain_text("private")
    assert "token" not in other_tab.url and page.context.cookies() == []
    page.get_by_role("button", name="Try again").click()
    expect(page.get_by_role("heading", name="private")).to_be_visible()


def test_failures_say_what_to_do(page, visit, add_run):
    add_run("a")
    path = checkpoints_of("a").path(1)
    path.write_bytes(path.read_bytes()[:-100])
    visit("explore?run=gone")
    expect(page.get_by_role("alert")).to_contain_text("There is no run 'gone'")
    visit("explore?run=a")
    expect(page.get_by_role("alert")).to_contain_text("Choose another of: 0")
    page.get_by_role("combobox", name="Checkpoint").select_option("0")
    page.get_by_role("button", name="Seed 0", exact=True).click()
    page.get_by_role("tab", name="Nearest real").click()
    expect(page.get_by_role("alert")).to_contain_text("gantrain fetch")

    page.route("**/api/**", lambda route: route.abort())
    page.get_by_role("button", name="Shuffle").click()
    expect(page.locator(".toast")).to_contain_text("Start it again")
