"""The explorer, in a real browser."""

import shutil

import folkrec
import numpy as np
import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait
from support import random_rows, reconstruction, write

MARKUP = "<img src=x>&\"'<script>document.title='run'</script>"


@pytest.fixture
def browser():
    if not (driver := shutil.which("chromedriver")):
        pytest.skip("it needs Chromium and its driver")
    options = webdriver.ChromeOptions()
    for flag in ("headless", "no-sandbox", "disable-gpu", "disable-background-networking", "no-proxy-server"):
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


def test_from_the_store_to_a_user_and_on_to_an_item(browser, serve, tmp_path):
    rows = [*random_rows(0), *((user, MARKUP, MARKUP) for user in (MARKUP, "u001")), (MARKUP, "i001", "t001")]
    options = {"method": ["probs", "trpr"], "set": {"tensor.rank": 4, "tensor.stripe": 5}, "quiet": True}
    folkrec.publish(site := tmp_path / "site", write(tmp_path / "in.csv", rows), **options)
    store = folkrec.open(site)

    def texts(selector):
        return [element.get_attribute("textContent") for element in browser.find_elements(By.CSS_SELECTOR, selector)]

    def arrive(title):
        WebDriverWait(browser, 60).until(lambda _: browser.title == f"{title} · folkrec")
        assert not texts("img, script") and browser.execute_script("return document.styleSheets[0].cssRules.length")

    browser.get(serve(site, "--workers=2").url)
    arrive("The store")
    assert {"tensor/user", "recommendations/trpr", "sweep 1"} <= set(texts("td"))

    browser.find_element(By.CSS_SELECTOR, "form[action=user] input").send_keys(f"{MARKUP}\n")
    arrive(f"User {MARKUP}")
    for place, method in enumerate(options["method"], 1):
        listed = [row["item"] for row in store.recommend(MARKUP, method=method)]
        assert texts(f".lists section:nth-child({place}) summary a") == listed
    assert MARKUP in texts(".posts .tag") and "diffusion" in texts("details[open]")[0]
    tags, items = texts(".heat .upright"), texts(".heat th a")
    shown = [float(cell.get_attribute("title")) for cell in browser.find_elements(By.CSS_SELECTOR, ".heat td")]
    places = [
        np.searchsorted(store.ids(axis), ids) for axis, ids in (("user", [MARKUP]), ("item", items), ("tag", tags))
    ]
    np.testing.assert_allclose(shown, reconstruction(site / "current/store.zarr")[np.ix_(*places)].ravel(), 1e-2, 1e-6)
    assert texts(".heat .stripe") == [str(number) for number in np.unique(places[2] // 5)]

    assert texts(".neighbours a") == [row["user"] for row in store.similar_users(MARKUP)]

    browser.find_element(By.CSS_SELECTOR, ".posts a").click()
    arrive(MARKUP)
    assert texts(".neighbours a") == [row["item"] for row in store.similar(MARKUP, n=20) if row["score"]]

    browser.find_element(By.CSS_SELECTOR, "form[action=tag] input").send_keys("T001\n")
    arrive("t001")
    assert texts(".related a") == [row["tag"] for row in store.related_tags("t001", n=24)]
    assert set(texts(".carriers a")) <= {item for _, item, tag in rows if tag == "t001"} and texts(".carriers a")

    browser.find_element(By.CSS_SELECTOR, "form[action=item] input").send_keys("<img src=y>\n")
    arrive("Not found")
