"""Makes the README's picture from a real proxy and a scripted model: `python -m tests.ui.screenshot`."""

import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.support.hosted import HostedProxy
from tests.support.model import ScriptedModel
from tests.ui.browsing import launch, sign_in
from tests.ui.traffic import SETTINGS, play_week

PICTURE = Path(__file__).resolve().parents[2] / "docs" / "ui.png"

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, ScriptedModel() as model, sync_playwright() as playwright:
        upstreams = [{"name": "scripted", "url": model.url, "api_key": "scripted"}]
        with HostedProxy(Path(folder), upstreams=upstreams, **SETTINGS) as proxy:
            play_week(proxy, model)
            page = launch(playwright).new_page(viewport={"width": 1200, "height": 860})
            sign_in(page, proxy, "#/overview?by=team")
            page.get_by_role("link", name="research", exact=True).wait_for()
            page.screenshot(path=PICTURE, full_page=True)
