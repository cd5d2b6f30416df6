"""Installs each agent in an environment of its own under .cache/agents, when a test first needs it.

Run as a module, with environments' names or none for all, it rewrites their pins.
"""

import fcntl
import json
import shutil
import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path

HERE = Path(__file__).parent
CACHE = HERE.parents[1] / ".cache" / "agents"
UV = [sys.executable, "-m", "uv", "--quiet"]
PYTHONS = ["3.11", "3.12", "3.13"]
ENVIRONMENTS = tomllib.loads((HERE / "environments.toml").read_text())
PINS = HERE / "pins.toml"


def programs(name):
    """The folder that holds the environment's programs."""
    wanted = ENVIRONMENTS[name]
    pins = tomllib.loads(PINS.read_text())[name].split() if "pypi" in wanted else []
    home, recipe = CACHE / name, json.dumps([wanted, pins])
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # pytest's workers may all want it at once
        stamp = home / "recipe.json"
        if not (stamp.exists() and stamp.read_text() == recipe):
            if home.exists():
                shutil.rmtree(home)
            if "pypi" in wanted:
                _install_python(home, wanted, pins)
            else:
                _run("npm", "install", "--prefix", home, "--no-audit", "--no-fund", "--save-exact", *wanted["npm"])
            stamp.write_text(recipe)
    return home / ("bin" if "pypi" in wanted else "node_modules/.bin")


def _install_python(home, wanted, pins):
    _run(*UV, "venv", "--no-project", "--python", _interpreter(wanted.get("python", PYTHONS)), home)
    # As constraints, the same pins serve platforms that need a package more or less.
    (home / "pins.txt").write_text("\n".join(pins))
    _run(*UV, "pip", "install", "--python", home, "--constraint", home / "pins.txt", *wanted["pypi"])


def _interpreter(versions):
    if "{}.{}".format(*sys.version_info) in versions:
        return sys.executable
    for version in versions:
        # uv looks on PATH and among its own; pyenv hides from PATH the versions that are not selected.
        if found := _ask(*UV, "python", "find", "--no-project", "--system", version):
            return found
        if found := _ask("pyenv", "prefix", version):
            return Path(found) / "bin" / "python"
    if not shutil.which("micromamba"):
        raise RuntimeError(f"This agent needs Python {versions[0]}. Install it: uv python install {versions[0]}")
    prefix = CACHE / f"python-{versions[0]}"
    if not (prefix / "bin" / "python").exists():
        _run("micromamba", "create", "--yes", "--prefix", prefix, "--channel", "conda-forge", f"python={versions[0]}")
    return prefix / "bin" / "python"


def _ask(*command):
    """The command's answer, or nothing if it is not installed or has none."""
    if not shutil.which(command[0]):
        return ""
    done = subprocess.run(command, capture_output=True, text=True, cwd=CACHE)
    return "" if done.returncode else done.stdout.strip()


def _run(*command, stdin=""):
    done = subprocess.run(command, input=stdin, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def pin(names):
    pins = tomllib.loads(PINS.read_text()) if PINS.exists() else {}
    lines = ["# Written by `python -m tests.agents.environments` from environments.toml."]
    for name, wanted in ENVIRONMENTS.items():
        if "pypi" not in wanted:
            continue
        if name in names:
            version = wanted.get("python", PYTHONS)[0]
            compile_ = [sys.executable, "-m", "uv", "pip", "compile", "-", "--no-header", "--no-annotate"]
            pins[name] = _run(*compile_, "--python-version", version, stdin="\n".join(wanted["pypi"]))
        lines += ["", f'{name} = """', *textwrap.wrap(pins[name], 120, break_on_hyphens=False), '"""']
    PINS.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    pin(sys.argv[1:] or ENVIRONMENTS)
