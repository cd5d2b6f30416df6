"""`checkrein demo`."""

import secrets
from contextlib import aclosing
from pathlib import Path

import click

from checkrein.cli import timeline
from checkrein.cli.access import all_events
from checkrein.cli.options import run_async
from checkrein.config.load import Configuration
from checkrein.config.settings import Settings
from checkrein.demo.agent import TASK, run_agent
from checkrein.demo.model import NAME, PRICE, scripted_model
from checkrein.plugins.loader import build_policies
from checkrein.server.service import Service
from checkrein.telemetry.logs import set_up_logging

_MAX_CALLS = 60
_BUDGET = 15_000


@click.command("demo")
def command() -> None:
    """Watch a runaway agent without the proxy, and with it. Needs no key and no network."""
    set_up_logging("text", "error")
    run_async(_demo())


async def _demo() -> None:
    click.echo(f'An agent is asked: "{TASK}" The model is scripted, and never finishes.\n')
    async with scripted_model() as model_url:
        await _without_proxy(model_url)
        await _with_proxy(model_url)


async def _without_proxy(model_url: str) -> None:
    click.secho("Without checkrein", bold=True)
    calls = tokens = 0
    usd = 0.0
    async with aclosing(run_agent(model_url)) as turns:
        async for turn in turns:
            calls += 1
            tokens += turn.input_tokens + turn.output_tokens
            usd += (turn.input_tokens * PRICE["input"] + turn.output_tokens * PRICE["output"]) / 1e6
            if calls == _MAX_CALLS:
                break
    click.echo(f"  {calls} calls, {tokens:,} tokens, ${usd:.2f}, and still going when the demo cut it off.\n")


async def _with_proxy(model_url: str) -> None:
    settings = Settings.model_validate(
        {
            "listen": "127.0.0.1:0",
            "upstreams": [{"url": model_url}],
            "store": "memory",
            "admin": {"token": secrets.token_urlsafe()},
            "prices": {NAME: PRICE},
            "policies": ["defaults", {"use": "budget", "tokens": _BUDGET}],
        }
    )
    service = Service(Configuration(settings, build_policies([("demo", entry) for entry in settings.policies], Path())))
    await service.start()
    try:
        click.secho(f"With checkrein --budget-tokens {_BUDGET}", bold=True)
        async for turn in run_agent(f"{service.url}/s/demo/v1"):
            click.echo(f"  {turn.action}" if turn.action else f"  Final answer: {turn.text}")
        session, events = await service.operations.session("demo"), await all_events(service.operations, "demo")
    finally:
        await service.close(log_totals=False)
    click.secho("\nReceipt", bold=True)
    click.echo("\n".join(f"  {line}" for line in timeline.receipt(session, events)))
