from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.hosted import HostedProxy
from tests.support.model import ScriptedModel, Turn
from tests.support.proxy import ADMIN_TOKEN
from tests.ui.browsing import launch

# A call of the model below costs 1,000 * $10 + 200 * $50 a million: two cents.
PRICES = {"priced": {"input": 10, "output": 50}}


# Playwright keeps an event loop running in this thread, so it must be gone before other folders' async tests.
@pytest.fixture(scope="module")
def window():
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        context = launch(playwright).new_context(viewport={"width": 1200, "height": 800})
        context.new_page()  # Keeps the window open between tests: a tab is far cheaper than a window.
        yield context


@pytest.fixture
def model():
    with ScriptedModel(lambda asked: Turn(calls=[("bash", {"step": asked.number})], input=1000, output=200)) as model:
        yield model


@pytest.fixture
def serve(tmp_path, model):
    """Starts a proxy with these settings. `serve.proxies` lists them."""
    with ExitStack() as stack:

        def start(kind=HostedProxy, **settings):
            start.proxies.append(stack.enter_context(kind(tmp_path, model.url, prices=PRICES, **settings)))
            return start.proxies[-1]

        start.proxies = []
        yield start


@pytest.fixture
def page(window, serve):
    """Fails any test whose page throws, breaks its content policy, leaves its origin or puts the token in a URL."""
    page = window.new_page()
    urls, faults = [], []
    page.on("request", lambda request: urls.append(request.url))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    yield page
    urls.append(page.url)
    page.close()
    origins = tuple(f"{proxy.admin_url}/" for proxy in serve.proxies)
    assert faults == []
    assert [url for url in urls if not url.startswith(origins) or ADMIN_TOKEN in url] == []
