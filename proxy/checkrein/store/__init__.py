"""Where sessions, spend and the journal are kept.

The bookkeeping is written once, as functions on a `Transaction`. A store only has to run those atomically.
"""

from pathlib import Path

from checkrein.errors import SetupError
from checkrein.store.base import Store
from checkrein.store.memory import MemoryStore
from checkrein.store.sqlite import SqliteStore

REDIS_SCHEMES = ("redis://", "rediss://", "valkey://", "valkeys://", "unix://")


def sqlite_path(url: str) -> Path | None:
    """`sqlite:///a/b.db` is /a/b.db, and `sqlite:b.db` or `sqlite://b.db` is in the current folder."""
    if not url.startswith("sqlite:"):
        return None
    path = url.removeprefix("sqlite:").removeprefix("//")
    if path.startswith(("/./", "/../", "/~")) or path[2:3] == ":":
        path = path[1:]
    return Path("/" + path.lstrip("/") if path.startswith("/") else path).expanduser()


def check_store_url(url: str) -> str:
    path = sqlite_path(url)
    if url == "memory" or url.startswith(REDIS_SCHEMES) or (path is not None and path.name):
        return url
    raise ValueError("a store is sqlite:///path/to/state.db, redis://host:6379/0 or memory")


async def open_store(url: str, *, create: bool = True) -> Store:
    if url == "memory":
        return MemoryStore()
    if (path := sqlite_path(url)) is not None:
        if not create and not path.exists():
            raise SetupError(f"There is no store at {path}. Name the proxy's store with --store or --config.")
        return SqliteStore(path)
    from checkrein.store.redis import RedisStore  # Its client takes a tenth of a second to import.

    return await RedisStore.connect(url)
