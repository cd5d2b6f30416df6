"""Traces that the real programs print."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from checkrein import Message, ToolCall, count_tokens
from checkrein_policies.tracebacks import Tracebacks

PROGRAM = ToolCall("1", "bash", "{}", runs_program=True)


def cut(text, **settings):
    return Tracebacks(**settings).rewrite(Message(0, "tool_result", text, text, "", call=PROGRAM)) or text


@pytest.fixture
def crash(tmp_path):
    def run(name, source, *command, **variables):
        if not shutil.which(command[0]):
            pytest.skip(f"{command[0]} is not installed")
        (tmp_path / name).write_text(source)
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST", "FORCE_"))}
        done = subprocess.run(
            command,
            cwd=tmp_path,
            env=inherited | {"PYTHONUTF8": "1"} | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        assert done.returncode, done.stdout
        return done.stdout

    return run


def check(printed, *, exceptions, own, folded):
    """Checks patterns for what both modes keep, what only `trim` keeps, and what neither does."""
    trimmed, messages = cut(printed), cut(printed, mode="message")
    trim_text, message_text, before = (re.sub(r"\x1b\[[\d;]*m", "", text) for text in (trimmed, messages, printed))
    for pattern in exceptions:
        counts = {len(re.findall(pattern, text, re.MULTILINE)) for text in (before, trim_text, message_text)}
        assert len(counts) == 1 and 0 not in counts, pattern
    for pattern in own:
        assert re.search(pattern, trim_text) and not re.search(pattern, message_text), pattern
    for pattern in folded:
        assert re.search(pattern, before) and not re.search(pattern, trim_text + message_text), pattern
    for mode, expected in (("trim", trimmed), ("message", messages)):
        assert cut(json.dumps({"output": printed}), mode=mode) == json.dumps({"output": expected})
        assert cut(printed.replace("\n", "\r\n"), mode=mode) == expected.replace("\n", "\r\n")


def shrinkage(printed):
    return 1 - count_tokens(cut(printed)) / count_tokens(printed)


CHAIN = """
import json

def parse_order(text):
    unrelated_first = "a line of the listing that is not the failing one"
    unrelated_second = "and another"
    return json.loads(text)

def load_order():
    try:
        parse_order("{")
    except ValueError as error:
        raise RuntimeError("bad order\\nsecond line of the message") from error
"""
CHAIN_EXCEPTIONS = ["JSONDecodeError: Expecting property", "RuntimeError: bad order$", "second line of the message$"]


def test_a_python_chain_keeps_each_exception_and_innermost_frame(crash):
    printed = crash("app.py", CHAIN + "load_order()", sys.executable, "app.py")
    own = ["in parse_order", r"json.loads\(text\)", "in raw_decode"]
    check(printed, exceptions=[*CHAIN_EXCEPTIONS, "direct cause"], own=own, folded=["in loads", "in decode"])


def test_a_python_exception_group_keeps_every_member(crash):
    source = """
try:
    load_order()
except RuntimeError as error:
    raise ExceptionGroup("outer", [error, ExceptionGroup("inner", [KeyError(7)])]) from None
"""
    printed = crash("app.py", CHAIN + source, sys.executable, "app.py")
    exceptions = [*CHAIN_EXCEPTIONS, "Group: outer", "Group: inner", "KeyError: 7", r"-- \d --"]
    check(printed, exceptions=exceptions, own=["in parse_order"], folded=["in loads"])


def test_a_syntax_error_keeps_its_place_and_caret(crash):
    source = "import ast\nast.literal_eval('[1, 2 3 4')"
    printed = crash("app.py", source, sys.executable, "app.py")
    exceptions = [r'File "<unknown>", line 1\n +\[1, 2 3 4\n +\^+\nSyntaxError']
    check(printed, exceptions=exceptions, own=["app.py"], folded=["in literal_eval"])


def test_unittest_keeps_its_report(crash):
    source = "import unittest\nclass Orders(unittest.TestCase):\n    def test_load(self):\n        load_order()"
    printed = crash("app.py", CHAIN + source, sys.executable, "-m", "unittest", "app")
    exceptions = [*CHAIN_EXCEPTIONS, "^ERROR: test_load", "^FAILED"]
    check(printed, exceptions=exceptions, own=["in test_load"], folded=["in loads"])


@pytest.mark.parametrize("options", ["--tb=auto", "--tb=long --showlocals", "--tb=short", "--tb=long --color=yes"])
def test_pytest_keeps_its_errors_and_failing_lines(crash, options):
    source = CHAIN + "def test_load():\n    load_order()"
    command = [sys.executable, "-m", "pytest", *options.split()]
    printed = crash("test_app.py", source, *command, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    folded = [r"_default_decoder.decode\(s\)", *(['unrelated_second = "'] if "long" in options else [])]
    check(printed, exceptions=[*CHAIN_EXCEPTIONS, "^E .*", "1 failed"], own=[r"json.loads\(text\)"], folded=folded)


@pytest.mark.parametrize(
    "options", ["width=200", "width=60", "width=100, show_locals=True", "width=60, word_wrap=True"]
)
@pytest.mark.parametrize("colour", [False, True])
def test_rich_keeps_its_exceptions_and_failing_lines(crash, options, colour):
    source = f"""
from rich import console, traceback
traceback.install(console=console.Console(force_terminal={colour}, width=200), {options})
load_order()
"""
    printed = crash("app.py", CHAIN + source, sys.executable, "app.py")
    folded = [r"_default_decoder.decode", r"\d .*unrelated_second"]
    check(printed, exceptions=CHAIN_EXCEPTIONS, own=[r"❱.*json.loads\(text\)"], folded=folded)


@pytest.mark.slow
@pytest.mark.parametrize("colours", ["nocolor", "linux"])
def test_ipython_keeps_its_exceptions_and_failing_lines(crash, colours, tmp_path):
    command = ["ipython", f"--colors={colours}", "-c", CHAIN + "load_order()"]
    printed = crash("unused", "", *command, IPYTHONDIR=str(tmp_path))
    folded = ["_default_decoder.decode", "unrelated_second"]
    check(printed, exceptions=CHAIN_EXCEPTIONS, own=[r"json.loads\(text\)"], folded=folded)


@pytest.mark.parametrize(
    "source",
    [
        "def ping(n):\n    return pong(n + 1)\ndef pong(n):\n    return ping(n + 1)\nping(0)",
        "def ping(n):\n    return [ping(n + 1) for _ in 'a'] if n % 7 % 3 else pong(n)\n"
        "def pong(n):\n    return ping(n + 1)\nping(0)",
        "import copy\nclass A:\n    def __deepcopy__(self, memo):\n        return pong()\n"
        "def pong():\n    return copy.deepcopy([A()])\npong()",
    ],
    ids=["mutual", "irregular", "through a library"],
)
def test_python_recursion_shrinks_by_70_percent(crash, source):
    printed = crash("app.py", source, sys.executable, "app.py")
    assert shrinkage(printed) >= 0.7
    check(printed, exceptions=["^RecursionError"], own=["in pong", "in <module>"], folded=[])


def test_recursion_that_python_has_folded_keeps_one_frame_and_the_count(crash):
    printed = crash("app.py", "def down(n):\n    return down(n + 1)\ndown(0)", sys.executable, "app.py")
    assert (printed.count("in down"), cut(printed).count("in down")) == (3, 1)
    assert cut(printed).endswith(printed[printed.index("  [Previous line repeated") :])


def test_node_keeps_causes_and_properties(crash):
    source = """
function readOrder() { return require("fs").readFileSync("missing.json") }
try { readOrder() } catch (cause) { throw new Error("bad order", { cause }) }
"""
    printed = crash("app.js", source, "node", "app.js")
    exceptions = ["^Error: bad order", r"\[cause\]: Error: ENOENT", "code: 'ENOENT'", r" \{$"]
    check(printed, exceptions=exceptions, own=["at readOrder", "openSync"], folded=[r"Module\._compile"])


@pytest.mark.parametrize("depth", [10, 200], ids=["default depth", "whole stack"])
def test_node_recursion_shrinks_by_70_percent(crash, depth):
    source = "function down(n) {\n  return down(n + 1) + 1\n}\ndown(0)"
    printed = crash("app.js", source, "node", f"--stack-trace-limit={depth}", "app.js")
    assert shrinkage(printed) >= 0.7
    check(printed, exceptions=["^RangeError: Maximum call stack"], own=["at down"], folded=[])


@pytest.mark.slow
def test_java_keeps_causes_and_suppressed_exceptions(crash):
    source = """
public class App {
    static void parseOrder() { java.util.stream.Stream.of("x").map(Integer::parseInt).toList(); }
    public static void main(String[] args) {
        try { parseOrder(); } catch (RuntimeException cause) {
            var error = new IllegalStateException("bad order", cause);
            error.addSuppressed(new java.io.IOException("not closed"));
            throw error;
        }
    }
}"""
    printed = crash("App.java", source, "java", "App.java")
    exceptions = ["IllegalStateException: bad order", "^Caused by: .*NumberFormat", "Suppressed: .*not closed"]
    check(printed, exceptions=exceptions, own=["App.parseOrder", "forInputString"], folded=["AbstractPipeline"])


@pytest.mark.slow
def test_java_recursion_shrinks_by_70_percent(crash):
    source = """
public class App {
    static int ping(int n) { return pong(n + 1); }
    static int pong(int n) { return ping(n + 1); }
    public static void main(String[] args) { ping(0); }
}"""
    printed = crash("App.java", source, "java", "App.java")
    assert shrinkage(printed) >= 0.7
    check(printed, exceptions=["StackOverflowError"], own=["App.ping", "App.pong"], folded=[])


@pytest.mark.slow
@pytest.mark.parametrize("detail", ["single", "system"])
def test_go_keeps_the_panic_and_own_frames(crash, detail):
    source = """package main
import "sort"
type Orders struct{}
func (o *Orders) rank(n int) int {
    if n == 0 { sort.Slice([]int{2, 1}, func(a, b int) bool { panic("bad order") }) }
    return o.rank(n-1) + 1
}
func main() { go func() { (&Orders{}).rank(300) }(); select {} }
"""
    printed = crash("app.go", source, "go", "run", "app.go", GOTRACEBACK=detail, GOTOOLCHAIN="local", GOPROXY="off")
    assert shrinkage(printed) >= 0.7
    exceptions = ["^panic: bad order", r"^goroutine .*\[running\]"]
    check(printed, exceptions=exceptions, own=["app.go:5", "app.go:6", "created by main"], folded=["pdqsort", r"\+0x"])


@pytest.mark.slow
@pytest.mark.parametrize("detail", ["1", "full"])
@pytest.mark.parametrize("debug", ["-g", ""])
def test_rust_keeps_the_panic_and_own_frames(crash, detail, debug):
    if not shutil.which("rustc"):
        pytest.skip("rustc is not installed")
    source = """
fn parse_order() -> Vec<i32> { ["x"].iter().map(|text| text.parse().unwrap()).collect() }
fn main() { parse_order(); }
"""
    printed = crash("app.rs", source, "sh", "-c", f"rustc {debug} app.rs && ./app", RUST_BACKTRACE=detail)
    exceptions = [r"panicked at app.rs:2", "ParseIntError { kind"]
    check(printed, exceptions=exceptions, own=[r"app\S*::parse_order", r"app\S*::main"], folded=["unwrap_failed"])
