"""The user's state folder, which holds the default store and the generated admin token."""

import os
import secrets
import tempfile
from pathlib import Path

import platformdirs

from checkrein.errors import SetupError


def state_folder() -> Path:
    return Path(os.environ.get("CHECKREIN_STATE_DIR") or platformdirs.user_state_path("checkrein")).absolute()


def token_file() -> Path:
    return state_folder() / "admin-token"


def stored_admin_token() -> str:
    path = token_file()
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            # Linked into place whole, so that two proxies that start together agree on one token.
            with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
                draft.write(secrets.token_urlsafe(32) + "\n")
                draft.flush()
                os.link(draft.name, path)
    except OSError as error:
        if not path.exists():
            raise SetupError(
                f"Can't write the admin token to {path}: {error.strerror}. Set `admin.token`, or CHECKREIN_STATE_DIR."
            ) from None
    try:
        token = path.read_text(encoding="utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise SetupError(f"Can't read {path}: {error.strerror}. Set `admin.token`, or CHECKREIN_STATE_DIR.") from None
    if not token:
        raise SetupError(f"{path} is empty. Delete it, and a new admin token is made.")
    return token
