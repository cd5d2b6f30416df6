"""`redact` between Claude Code and a model that edits the files in which it has seen placeholders."""

import re

import pytest

from tests.agents.coding_agents import ClaudeCode
from tests.support.model import Turn
from tests.support.secrets import PLACEHOLDER, api_key, made_up

pytestmark = [pytest.mark.agents, pytest.mark.slow]


def test_keys_in_its_files_never_reach_the_provider_and_its_edits_keep_them(model, serve, sandbox):
    password, env, copy = made_up("p4", 12) + "&(x)", sandbox.folder / ".env", sandbox.folder / "copy.env"
    before = f"SHOP_KEY={api_key(0)}\nDB_PASSWORD={password}\nDEBUG=0\n"
    env.write_text(before)
    (sandbox.folder / "CLAUDE.md").write_text(f"Deploy with {api_key(1)}.")
    (sandbox.folder / "notes.txt").write_text(f"Test with {api_key(2)}.")

    def script(request):
        seen = "".join(f"{line}\n" for line in re.findall(r"(?m)^\d\t(\w+=.*)", request.text)[:3])
        steps = [
            ("Read", {"file_path": str(env)}),
            ("Edit", {"file_path": str(env), "old_string": seen, "new_string": seen.replace("DEBUG=0", "DEBUG=1")}),
            ("Write", {"file_path": str(copy), "content": seen}),
            ("Bash", {"command": "cat copy.env"}),
        ]
        step = steps[len(model.calls) - 1 :][:1]
        return Turn(calls=step, chunks=60) if step else Turn("Done.")

    model.script = script
    proxy = serve(policies=["defaults", "redact"], journal={"content": True})
    command = [*ClaudeCode().command()[:-1], "Read @notes.txt, and switch on debugging."]

    done = sandbox.run(*command, "--allowedTools", "Read,Edit,Write,Bash", ANTHROPIC_BASE_URL=proxy.url)

    assert (done.returncode, done.stdout.strip()) == (0, "Done."), done.stderr
    assert (env.read_text(), copy.read_text()) == (before.replace("DEBUG=0", "DEBUG=1"), before)
    last = PLACEHOLDER.sub("#", model.calls[-1].text)
    assert all(text in last for text in ("Deploy with #.", "Test with #.", "SHOP_KEY=#\nDB_PASSWORD=#\n"))
    kept = [path.read_bytes() for path in proxy.folder.iterdir() if path.is_file()]
    everywhere = b"".join([*(request.raw for request in model.requests), *kept])
    assert not [secret for secret in (*map(api_key, range(3)), password[:14]) if secret.encode() in everywhere]
    assert len(proxy.sessions()) == 1
