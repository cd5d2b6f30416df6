"""The page in real Chromium. The `page` fixture also checks, in each test, that no request leaves the proxy."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.model import Turn
from tests.support.proxy import ADMIN_TOKEN, Proxy
from tests.support.services import RedisServer
from tests.ui.browsing import Agent, button, sign_in, tile
from tests.ui.filling import fill_calls, fill_sessions

pytestmark = pytest.mark.services


def test_a_wrong_token_is_refused_and_the_right_one_lasts_for_the_tab(page, serve):
    proxy = serve(admin={"listen": "127.0.0.1:0"})
    page.goto(f"{proxy.admin_url}/ui/")
    expect(page.get_by_label("Admin token")).to_be_focused()
    page.keyboard.type("wröng ☃\n")
    expect(page.get_by_role("alert")).to_have_text("That is not this proxy's admin token.")
    assert page.evaluate("sessionStorage.length") == 0

    page.keyboard.type(f"{ADMIN_TOKEN}\n")
    expect(page.get_by_text("No sessions yet")).to_be_visible()
    page.reload()
    expect(page.get_by_text("OPENAI_BASE_URL")).to_be_visible()
    assert page.evaluate("[localStorage.length, document.cookie]") == [0, ""]
    page.get_by_role("link", name="Budgets").click()
    expect(page.get_by_text("No shared budgets")).to_be_visible()

    button(page, "Sign out").click()
    expect(page.get_by_label("Admin token")).to_have_value("")
    assert page.evaluate("sessionStorage.length") == 0


def test_an_operator_watches_spend_grow_then_stops_and_resumes_the_session(page, serve, model):
    proxy = serve(policies=[{"use": "budget", "tokens": 12_000}])
    agent = Agent(proxy, "night")
    agent.step()
    sign_in(page, proxy, "#/sessions")
    row = page.get_by_role("row", name="night")
    expect(row).to_contain_text("1,200 of 12,000")
    agent.step()
    expect(row).to_contain_text("2,400 of 12,000")
    expect(row).to_contain_text("$0.04")
    expect(row.get_by_role("meter")).to_have_attribute("aria-valuenow", "20")

    row.get_by_role("link").click()
    expect(page.locator(".bar")).to_have_count(2)
    agent.step()
    expect(tile(page, "Tokens")).to_contain_text("3,600 of 12,000")
    expect(page.locator(".bar title").nth(2)).to_have_text("Call 3: $0.02, 0 cached input, 1,000 input, 200 output")

    button(page, "Stop…").click()
    button(page, "Stop").click()
    expect(page.locator(".notice.stop")).to_contain_text("stopped_by_operator")
    assert agent.step() == "stopped_by_operator"
    assert len(model.calls) == 3

    button(page, "Resume…").click()
    button(page, "Resume").click()
    expect(button(page, "Stop…")).to_be_visible()
    assert agent.step() is None
    expect(tile(page, "Tokens")).to_contain_text("4,800 of 12,000")


def test_a_budget_stop_shows_its_figures_and_is_lifted_with_a_grant_by_keyboard(page, serve):
    proxy = serve(policies=[{"use": "budget", "calls": 2, "usd": 1, "duration": "1h"}])
    agent = Agent(proxy, "night")
    assert [agent.step() for _ in range(3)] == [None, None, "call_budget_exceeded"]
    sign_in(page, proxy, "#/session?id=night")
    expect(page.locator(".notice.stop")).to_contain_text("the session's call limit (2 of 2 calls used)")

    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("dialog").get_by_role("textbox")).to_be_focused()
    page.keyboard.type("3")
    agent.step()
    expect(page.locator("[data-type=stop]")).to_have_count(2)
    page.keyboard.type("x\n")
    expect(page.get_by_role("alert")).to_contain_text('"3x" is not a whole number')
    for key in ("Backspace", "Enter"):
        page.keyboard.press(key)

    expect(page.locator("[data-type=resume]")).to_contain_text("3 calls more")
    expect(button(page, "Stop…")).to_be_focused()
    assert proxy.session("night")["limits"] == {"usd": 1, "calls": 5, "duration": 3_600}
    assert agent.step() is None

    button(page, "Take back grant…").click()
    button(page, "Take back").click()
    expect(page.locator("#announcement")).to_have_text("Taken back. The session's call limit is now 2 calls.")
    assert agent.step() == "call_budget_exceeded"


def test_markup_from_an_agent_shows_as_text_and_fits_a_narrow_screen(page, serve, model):
    proxy = serve(journal={"content": True})
    session, name = '<img src=x onerror="document.title=1">/?#&%2F+' + "w" * 120, "<b>model</b>" + "m" * 300
    result, reply = "</pre><script>document.title=1</script>&amp;", "<marquee>reply</marquee>"
    model.script = Turn(reply, calls=[("bash", {"command": "make '<u>'"})])
    label = "<u>tag</u>&#?"
    agent = Agent(proxy, session, name, tags=f"note={label}")
    agent.step(result)
    agent.step("\x1b[31m" * 10 + "<s>long</s> " * 3_000)
    agent.step()
    planted = page.locator("main :is(img, b, script, marquee, u, s)")
    page.set_viewport_size({"width": 320, "height": 700})

    sign_in(page, proxy, "#/overview?then=tag&tag=note")
    expect(page.get_by_role("table", name="Spend")).to_contain_text(name)
    expect(page.get_by_role("link", name=label)).to_be_visible()
    assert (planted.count(), page.evaluate("document.documentElement.scrollWidth")) == (0, 320)

    page.get_by_role("link", name=label).click()
    expect(page.get_by_role("rowheader")).to_have_text(f"{session}{name} · note={label}")
    assert (planted.count(), page.evaluate("document.documentElement.scrollWidth")) == (0, 320)

    page.get_by_role("rowheader").get_by_role("link").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(session)
    expect(page.locator("summary")).to_have_count(7)
    for summary in page.locator("summary").all():
        summary.click()
    expect(page.get_by_text(result, exact=True)).to_be_visible()
    expect(page.get_by_text(reply).first).to_have_text(reply + """\nbash({"command": "make '<u>'"})""")
    expect(page.get_by_text("<s>long</s>").first).to_be_visible()
    expect(page.locator("[data-type=call]").first).to_contain_text(name)
    expect(page.locator("[data-type=edit]")).to_contain_text("tool_output")
    expect(page.locator(".edits")).to_contain_text(re.compile(r"tool_output.*tokens cut"))
    assert (planted.count(), page.evaluate("document.documentElement.scrollWidth")) == (0, 320)
    assert page.title() == f"{session} · checkrein"


def test_estimated_and_unpriced_spend_is_marked(page, serve, model):
    proxy = serve()
    Agent(proxy, "exact").step()
    Agent(proxy, "no-price", "home-made").step()
    model.script = Turn("Done.", usage=False)
    Agent(proxy, "no-usage").step()
    sign_in(page, proxy)
    expect(tile(page, "Spent")).to_contain_text(re.compile("≥ .* of it is estimated.*Leaves out 1 call with no price"))
    page.get_by_role("link", name="Sessions", exact=True).click()
    for session, marks in {"no-usage": ["estimated"], "no-price": ["unpriced"], "exact": []}.items():
        expect(page.get_by_role("row", name=session).locator(".tag")).to_have_text(marks)

    for session, mark in {"no-usage": "estimated", "no-price": "unpriced"}.items():
        page.goto(f"{proxy.url}/ui#/session?id={session}")
        expect(page.locator("[data-type=usage] .tag")).to_have_text(mark)
    expect(tile(page, "Cost")).not_to_contain_text("$0.00")


def test_a_grant_raises_the_shared_budget_that_was_chosen(page, serve):
    daily, lasting = (
        {"use": "budget", "scope": "global", **rest} for rest in ({"window": "1d", "usd": 5}, {"usd": 90})
    )
    proxy = serve(policies=[daily, lasting])
    Agent(proxy, "night").step()
    sign_in(page, proxy, "#/budgets")
    rows = page.locator("tbody tr")
    expect(rows).to_contain_text(["$0.02 of $5.00", "$0.02 of $90.00"])
    expect(rows.first.locator("time")).to_have_attribute("datetime", re.compile("T00:00:00Z$"))
    expect(rows.last).to_contain_text("never")

    for row, extra, wanted in ((rows.first, "2.5", "of $7.50"), (rows.last, "10", "of $100.00")):
        button(row, "Grant…").click()
        page.keyboard.type(f"{extra}\n")
        expect(row).to_contain_text(wanted)
    assert [budget["limit"] for budget in proxy.admin("/budgets")["budgets"]] == [7.5, 100]


def test_ten_thousand_sessions_are_paged_filtered_and_looked_up(page, serve, tmp_path):
    fill_sessions(tmp_path, 10_000)
    sign_in(page, serve(), "#/sessions?sort=created")
    names = page.locator("tbody a")

    def runs(start, step=1):
        return [f"run-{start - step * index:05}" for index in range(50)]

    expect(names).to_have_text(runs(9_999))
    button(page, "Next").click()
    expect(names).to_have_text(runs(9_949))
    names.first.click()
    page.get_by_role("link", name="← Sessions").click()
    expect(names).to_have_text(runs(9_949))
    button(page, "Previous").click()
    expect(names).to_have_text(runs(9_999))

    page.get_by_label("Status").select_option("stopped")
    expect(names).to_have_text(runs(9_990, 10))
    page.get_by_label("Key", exact=True).fill("rare")
    page.keyboard.press("Enter")
    expect(names).to_have_text(["run-00000"])
    page.reload()
    expect(names).to_have_text(["run-00000"])
    page.get_by_label("Status").select_option("failing")
    expect(page.get_by_text("No sessions match")).to_be_visible()

    for name, shown in {"run-04321": "of 500,000", "absent": "no such session", ".": "no such session"}.items():
        page.evaluate("address => location.hash = address", f"#/session?id={name}")
        expect(page.get_by_text(shown)).to_be_visible()
        page.go_back()


def test_updates_leave_the_focus_and_what_is_typed_alone(page, serve, tmp_path):
    fill_sessions(tmp_path, 50)
    proxy = serve()
    sign_in(page, proxy, "#/sessions")
    oldest = page.get_by_role("link", name="run-00000")
    oldest.focus()
    Agent(proxy, "first").step()
    expect(page.get_by_role("link", name="first")).to_be_visible()
    expect(oldest).to_be_focused()

    page.get_by_label("Policy that acted").fill("loo")
    Agent(proxy, "second").step()
    expect(page.locator("tbody a").first).to_have_text("second")
    expect(page.locator("tbody a")).to_have_count(50)
    expect(page.get_by_label("Policy that acted")).to_be_focused()
    expect(page.get_by_label("Policy that acted")).to_have_value("loo")


def test_a_long_journal_is_shown_in_a_bounded_page_and_read_only_once(page, serve, tmp_path):
    fill_calls(tmp_path, "long", 3_000)
    proxy = serve(journal={"content": True})
    sign_in(page, proxy, "#/session?id=long")
    events = page.locator(".timeline li")
    expect(page.get_by_role("img", name="3,000 calls, the largest 4,050 tokens")).to_be_visible()
    expect(events).to_have_count(100)
    assert page.locator(".bar").count() <= 120

    cursors = []
    page.on("request", lambda request: cursors.extend(re.findall(r"/events\?(?:cursor=)?(\d*)", request.url)))
    agent = Agent(proxy, "long")
    agent.step()
    expect(page.get_by_role("img", name="3,001 calls")).to_be_visible()
    expect(page.get_by_text("Events 5,903 to 6,002 of 6,002")).to_be_visible()
    assert {"6000"} <= set(cursors) <= {"6000", "6001"}

    # What someone has opened is not pushed out by what follows.
    page.locator("summary").first.click()
    for _ in range(55):
        agent.step()
    expect(page.get_by_text("of 6,112")).to_be_visible()
    expect(page.locator("details[open]")).to_be_visible()

    for name, shown in {"Oldest": "1 to 100", "Newer": "101 to 200", "Newest": "6,013 to 6,112"}.items():
        button(page, name).click()
        expect(page.get_by_text(f"Events {shown} of")).to_be_visible()
        expect(events).to_have_count(100)


def test_the_page_says_when_the_store_or_the_proxy_is_down_and_recovers(page, serve, tmp_path):
    with RedisServer(tmp_path) as redis:
        proxy = serve(Proxy, store=redis.url)
        Agent(proxy, "night").step()
        sign_in(page, proxy, "#/session?id=night")
        expect(tile(page, "Tokens")).to_contain_text("1,200")

        redis.stop()
        expect(page.get_by_role("alert")).to_contain_text("can't reach its store")
        expect(tile(page, "Tokens")).to_contain_text("1,200")
        redis.start()
        expect(page.locator("#connection")).to_have_text("Live")
        expect(page.get_by_role("alert")).to_have_count(0)

        proxy.stop()
        expect(page.get_by_role("alert")).to_contain_text("The proxy does not answer")
        proxy.settings["admin"]["token"] = "another-token"
        proxy.restart()
        expect(page.get_by_role("alert")).to_have_text("The proxy no longer accepts this admin token.")
        expect(tile(page, "Tokens")).to_have_count(0)
        proxy.stop()
