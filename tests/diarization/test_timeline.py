"""The timeline, in a real browser."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

from pyspk.diarization.transcripts.segments import Segment, Word, with_speakers
from pyspk.diarization.turns import Turn
from pyspk.report.timeline import Page, write_timeline
from tests.conftest import _lacking
from tests.helpers import wav

TURNS = [Turn(0, 12, "ann"), Turn(10, 20, "<b>bob</b>")]
MARKUP = "<img src=x onerror=\"document.title='run'\">"
WORDS = (Word(1, 2, "Ready?"), Word(14, 18, MARKUP))


@pytest.fixture(scope="module")
def browser():
    if not (driver := shutil.which("chromedriver")):
        _lacking("a browser", "install chromium and chromium-driver")
    options = webdriver.ChromeOptions()
    for argument in ("--headless", "--no-sandbox", "--disable-dev-shm-usage", "--disable-background-networking"):
        options.add_argument(argument)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chromium:
        chromium.set_window_size(1200, 800)
        yield chromium


def write_page(location, **audio):
    transcripts = {"talk": with_speakers([Segment(1, 18, f"Ready? {MARKUP}", WORDS)], TURNS)}
    Path(location).parent.mkdir(exist_ok=True)
    write_timeline(Path(location), Page(Path(location), {"talk": TURNS}, transcripts=transcripts, audio=audio))
    return Path(location).absolute()


def plays_from(browser, element):
    browser.execute_script("document.querySelector('audio').onplaying = e => window.from ??= [e.target.currentTime]")
    element.click()
    return WebDriverWait(browser, 30, 0.05).until(lambda _: browser.execute_script("return window.from"))[0]


def test_overlap_and_words_are_shown_and_a_word_plays(browser):
    audio = wav("in/a #1? 100%.wav", np.zeros(20 * 16000))
    browser.get(write_page("out/page.html", talk=audio).as_uri())
    lanes, overlap = (browser.find_element("css selector", name).rect for name in (".lanes", ".lanes .overlap i"))
    assert np.array([overlap["x"] - lanes["x"], overlap["width"]]) / lanes["width"] == pytest.approx(
        [0.5, 0.1], abs=0.01
    )
    assert [name.text for name in browser.find_elements("css selector", ".transcript b")] == ["ann", "<b>bob</b>"]
    words = browser.find_elements("css selector", "[data-start]")
    assert [word.text for word in words] == ["Ready?", MARKUP] and browser.title == "Who spoke when"
    assert plays_from(browser, words[1]) == pytest.approx(14, abs=0.5)
    WebDriverWait(browser, 30, 0.05).until(lambda _: "playing" in words[1].get_attribute("class"))


def test_a_lane_plays_after_page_and_audio_were_moved_together(browser):
    write_page("page.html", talk=wav("in/talk.wav", np.zeros(20 * 16000)))
    Path("page.html").rename("in/page.html")
    browser.get(Path("in/page.html").absolute().as_uri())
    assert plays_from(browser, browser.find_element("css selector", ".lanes .overlap i")) == pytest.approx(11, abs=0.5)


def test_the_page_says_which_audio_it_lacks(browser):
    audio = wav("talk.wav")
    browser.get(write_page("page.html").as_uri())
    audio.unlink()
    browser.find_element("css selector", ".lanes").click()
    WebDriverWait(browser, 30, 0.05).until(lambda _: "put talk.wav beside" in browser.page_source)
