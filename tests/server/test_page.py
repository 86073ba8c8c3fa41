import base64
import json
import shutil
import subprocess

import pytest
from PIL import Image
from selenium.webdriver import ActionChains, Keys

from tests.browser import PHONE, console_errors, scrolls_sideways, visit
from tests.models import SCENE
from tests.serving import PICTURE, classifier, detector, metric, serving, wait_until

HAND_OVER = """
    const [kind, base64] = arguments, data = new DataTransfer();
    data.items.add(new File([Uint8Array.from(atob(base64), (c) => c.charCodeAt(0))], "given.png"));
    document.body.dispatchEvent(kind === "drop"
        ? new DragEvent(kind, {dataTransfer: data, bubbles: true})
        : new ClipboardEvent(kind, {clipboardData: data, bubbles: true}));
"""
STAND_IN_CAMERA = """
    const canvas = document.createElement("canvas"), picture = new Image();
    picture.src = "data:image/png;base64," + arguments[0];
    navigator.mediaDevices.getUserMedia = async () => {
        await picture.decode();
        Object.assign(canvas, {width: picture.width, height: picture.height});
        setInterval(() => canvas.getContext("2d").drawImage(picture, 0, 0), 50);
        return (window.stream = canvas.captureStream());
    };
"""
BASE64 = base64.b64encode(PICTURE).decode()


class Page:
    def __init__(self, browser, url, **window):
        self.browser, self.run = browser, browser.execute_script
        visit(browser, url, **window)
        wait_until(lambda: self["graph"].get_property("naturalWidth") or self["error"].text)

    def __getitem__(self, name):
        return self.browser.find_element("id", name)

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def choose(self, path=SCENE):
        self["file"].send_keys(str(path))
        wait_until(lambda: " ms" in self["status"].text or self["error"].text)

    def names(self):
        return self.run("return [...rows.children].map((row) => row.firstChild.textContent)")

    def drawing(self):
        return self.run("return canvas.toDataURL()")


def names(network=None, **options):
    return (network or detector()).detect(PICTURE, **options).class_name.tolist()


def test_filters_act_at_once_by_keyboard(browser, url):
    page = Page(browser, url)
    page.choose()
    assert page.names() == names()
    passes, drawings = metric(url, "darkrun_inference_seconds_count"), {page.drawing()}

    page.press(5 * Keys.TAB, 35 * Keys.ARROW_RIGHT)
    assert page.names() == names(threshold=0.6) != names()
    drawings.add(page.drawing())
    best = page.names()[0]
    page.press(Keys.TAB, Keys.SPACE)
    assert page.names() == [name for name in names(threshold=0.6) if name != best]
    assert len(drawings | {page.drawing()}) == 3

    assert metric(url, "darkrun_inference_seconds_count") == passes
    loaded = page.run("return performance.getEntriesByType('resource').map((one) => one.name)")
    assert all(address.removeprefix("blob:").startswith(url) for address in loaded)
    assert console_errors(browser) == []


def test_the_curl_line_gives_what_the_table_shows(browser, url, tmp_path):
    if not shutil.which("curl"):
        pytest.skip("needs curl")
    page = Page(browser, url)
    page.choose(shutil.copy(SCENE, tmp_path / "it's a $HOME, really;.png"))
    page["classes"].find_element("tag name", "input").click()
    page["copy"].click()
    wait_until(lambda: page["copy"].text == "Copied")
    line = ["bash", "-c", page["curl"].text]
    answer = json.loads(subprocess.run(line, cwd=tmp_path, capture_output=True).stdout)
    assert [] != [one["name"] for one in answer["detections"]] == page.names() != names()


@pytest.mark.parametrize("kind", ["drop", "paste"])
def test_a_picture_is_dropped_or_pasted(browser, url, kind):
    page = Page(browser, url)
    page.run(HAND_OVER, kind, BASE64)
    wait_until(lambda: page.names() == names())


def test_another_model_gets_the_same_picture(browser, url, tmp_path):
    Image.open(SCENE).save(tmp_path / "scene.tiff")  # Which no browser shows by itself.
    page = Page(browser, url)
    page.choose(tmp_path / "scene.tiff")
    assert page.names() == names()
    page["model"].send_keys(Keys.ARROW_DOWN)
    best = classifier().classify(PICTURE)
    wait_until(lambda: page.names() == best.class_name[best.confidence > 0.01].tolist())
    assert page["canvas"].is_displayed()


def test_the_camera_runs_until_it_is_stopped(browser, url):
    page, passes = Page(browser, url), metric(url, "darkrun_inference_seconds_count")
    page.run(STAND_IN_CAMERA, BASE64)
    page["camera"].click()
    wait_until(lambda: metric(url, "darkrun_inference_seconds_count") > passes + 2)
    assert page.names()
    page["camera"].click()
    assert not page.run("return stream.active")


def test_errors_are_words(browser, tmp_path):
    (tmp_path / "notes.png").write_text("words")
    with serving() as url:
        page = Page(browser, url)
        page.choose()
        page["file"].send_keys(str(tmp_path / "notes.png"))
        wait_until(lambda: "notes.png: it is not a picture" in page["error"].text)
        assert page.names() == []
    page["file"].send_keys(str(SCENE))
    wait_until(lambda: "does not answer" in page["error"].text)


def test_the_page_asks_for_the_key_and_shows_it_nowhere(browser):
    with serving(key="sésame") as url:
        page = Page(browser, url)
        assert "needs its API key" in page["error"].text
        page.press("barley", Keys.ENTER)
        wait_until(lambda: "wrong" in page["error"].text)
        page["key"].clear()
        page["key"].send_keys("sésame", Keys.ENTER)
        wait_until(lambda: page["graph"].is_displayed())
        page.choose()
        assert page.names() == names()
        assert "$DARKRUN_API_KEY" in page["curl"].text
        assert "sésame" not in browser.page_source


def test_names_stay_text_and_fit_a_phone(browser):
    network = detector(names=["<i>a</i>", "&amp;\"'", 100 * "w"])
    with serving({"<i>#?": network}) as url:
        page = Page(browser, url, width=PHONE)
        page.run(HAND_OVER.replace("given", "<i>" + 100 * "x"), "drop", BASE64)
        wait_until(lambda: page.names() == names(network))
        assert page["name"].text.startswith("<i>")
        assert not browser.find_elements("tag name", "i")
        assert not scrolls_sideways(browser)
        assert console_errors(browser) == []
