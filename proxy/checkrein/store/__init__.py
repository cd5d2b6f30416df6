"""Where sessions, spend and the journal are kept.

What changes them is written once, as functions on a `Transaction`. A store only has to run those atomically.
"""

from pathlib import Path

from checkrein.errors import SetupError
from checkrein.store.base import Store
from checkrein.store.memory import MemoryStore
from checkrein.store.migration import migrate
from checkrein.store.sqlite import SqliteStore

REDIS_SCHEMES = (
    "unix://",
    *(f"{name}{via}://" for name in ("redis", "rediss", "valkey", "valkeys") for via in ("", "+sentinel")),
)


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
    raise ValueError(
        "a store is sqlite:///path/to/state.db, redis://host:6379/0, redis+sentinel://host:26379/name or memory"
    )


async def open_store(url: str, *, create: bool = True) -> Store:
    """Opens a store, and migrates it if its format is old. An operator's command passes `create=False`."""
    if url == "memory":
        return MemoryStore()
    store: Store
    if (path := sqlite_path(url)) is not None:
        if not create and not path.exists():
            raise SetupError(f"There is no store at {path}. Name the proxy's store with --store or --config.")
        store = SqliteStore(path, for_proxy=create)
    else:
        from checkrein.store.redis import RedisStore  # Its client takes a tenth of a second to import.

        store = await RedisStore.connect(url, for_proxy=create)
    try:
        await migrate(store)
    except BaseException:
        await store.close()
        raise
    return store
