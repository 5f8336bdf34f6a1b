from pathlib import Path

from playwright.sync_api import expect

from tests.studio.support import decoded

PHONE = {"width": 320, "height": 640}
_READ_IMAGE = """async (image) => {
    await image.decode();
    const canvas = new OffscreenCanvas(image.naturalWidth, image.naturalHeight);
    canvas.getContext("2d").drawImage(image, 0, 0);
    return [...new Uint8Array(await (await canvas.convertToBlob()).arrayBuffer())];
}"""
_DROP = """([name, bytes]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


def image_pixels(image):
    return decoded(bytes(image.evaluate(_READ_IMAGE)))[..., :3]


def shown(holder):
    """The pixels of a generated picture, once it has caught up with the controls."""
    holder.scroll_into_view_if_needed()
    expect(holder.locator(".picture.loaded")).to_have_attribute("aria-busy", "false")
    return image_pixels(holder.locator(".picture img"))


def tile(page, seed):
    return page.get_by_role("button", name=f"Seed {seed}", exact=True)


def downloaded(page, button):
    with page.expect_download() as started:
        button.click()
    started.value.save_as(started.value.suggested_filename)
    return Path(started.value.suggested_filename)


def drop(page, name, content):
    page.evaluate(_DROP, [name, list(content)])


def poll(page):
    """Make the page look for news now, as it does when its tab comes back into view."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
