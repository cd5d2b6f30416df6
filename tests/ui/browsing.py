"""Chromium, and agents for it to watch."""

import os

from tests.support.proxy import ADMIN_TOKEN
from tests.support.services import program

_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
# Without a graphics card, emulating one costs more than all else. Grey edges on text keep a screenshot small.
_LIGHT = ["--disable-gpu", "--disable-software-rasterizer", "--disable-lcd-text"]


def launch(playwright):
    # Chromium's sandbox refuses to run as root.
    return playwright.chromium.launch(
        executable_path=program("chromium"), args=_QUIET + _LIGHT, chromium_sandbox=os.geteuid() != 0
    )


def sign_in(page, proxy, address=""):
    page.goto(f"{proxy.admin_url}/ui{address}")
    page.get_by_label("Admin token").fill(ADMIN_TOKEN)
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Sign out").wait_for()


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def tile(page, name):
    return page.get_by_role("region", name=name, exact=True)


class Agent:
    """Keeps a history, and answers each tool call with the result that it is given."""

    def __init__(self, proxy, session, model="priced", key="test", tags="", task="Find out why the build fails."):
        self._proxy, self._session, self.model = proxy, session, model
        self._headers = {"Authorization": f"Bearer {key}", **({"x-checkrein-tags": tags} if tags else {})}
        self.messages = [{"role": "user", "content": task}]

    def send(self):
        tools = [{"type": "function", "function": {"name": name, "parameters": {}}} for name in ("bash", "browse")]
        return self._proxy.http.post(
            f"{self._proxy.base_url(self._session)}/chat/completions",
            headers=self._headers,
            json={"model": self.model, "messages": self.messages, "tools": tools, "max_tokens": 1000},
        )

    def step(self, result="ok"):
        reply = self.send()
        assert reply.status_code == 200, reply.text
        message = reply.json()["choices"][0]["message"]
        answers = [
            {"role": "tool", "tool_call_id": c["id"], "content": result} for c in message.get("tool_calls") or []
        ]
        self.messages += [message, *(answers or [{"role": "user", "content": "Go on."}])]
        return reply.headers.get("x-checkrein-stop")
