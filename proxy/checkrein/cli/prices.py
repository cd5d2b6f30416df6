"""`checkrein prices`."""

import asyncio
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
import click

from checkrein.budget.prices.price_map import SAVED_NAME
from checkrein.budget.prices.update import save_price_map
from checkrein.config.state import state_folder
from checkrein.errors import SetupError

_PUBLISHED_MAP = "https://raw.githubusercontent.com/BerriAI/litellm/main/model_prices_and_context_window.json"
_MOST_BYTES = 64 * 2**20
_TIMEOUT_SECONDS = 120


@click.group("prices")
def command() -> None:
    """Manage the list of models' prices."""


@command.command()
@click.option("--from", "source", metavar="FILE_OR_URL", default=_PUBLISHED_MAP, help="Default: LiteLLM's own list.")
def update(source: str) -> None:
    """Save a newer price list in the state folder."""
    is_url = source.lower().startswith(("http://", "https://"))
    folder, shown = state_folder(), "that URL" if is_url else source
    try:
        if is_url:
            parts = urlsplit(source)
            shown = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"  # The rest may hold a key.
        text = asyncio.run(_download(source)) if is_url else _read(Path(source))
        if len(text) > _MOST_BYTES:
            raise ValueError(f"it is larger than {_MOST_BYTES // 2**20} MiB")
        saved = save_price_map(text, folder)
    except (OSError, ValueError) as error:
        raise SetupError(f"Can't update the prices from {shown}: {error}. Nothing was changed.") from None
    click.echo(f"Saved {len(saved):,} models to {folder / SAVED_NAME}. Restart a running proxy to use them.")


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_MOST_BYTES + 1)


async def _download(url: str) -> bytes:
    text = bytearray()
    timeout = aiohttp.ClientTimeout(total=_TIMEOUT_SECONDS)
    try:
        async with aiohttp.ClientSession(timeout=timeout, trust_env=True) as session, session.get(url) as response:
            if response.status != 200:
                raise ValueError(f"the server answered {response.status}")
            while len(text) <= _MOST_BYTES and (chunk := await response.content.readany()):
                text += chunk
    except TimeoutError:
        raise ValueError(f"the download took more than {_TIMEOUT_SECONDS} seconds") from None
    except aiohttp.ClientConnectorError as error:
        raise ValueError(str(error)) from None
    except aiohttp.ClientError as error:
        raise ValueError(f"the download failed ({type(error).__name__})") from None
    return bytes(text)
