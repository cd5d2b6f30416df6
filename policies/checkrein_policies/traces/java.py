"""The stack traces of Java and the other languages on its virtual machine."""

import re

from checkrein_policies.traces.lines import Lines
from checkrein_policies.traces.stacks import LOG_PREFIX, Format, Frame, Stack

# Logback and Log4j add the jar in brackets.
_FRAME = re.compile(
    rf"({LOG_PREFIX}[ \t]++)at ([^\s(]++)"
    r"\((?:[\w$ -]++\.\w++(?::\d++)?|Native Method|Unknown Source(?::\d++)?|<generated>)\)(?: ~?\[[^\]]*+\])? *+$"
)
# A frame doesn't say whose code it is, so a package that isn't named here counts as the user's.
_LIBRARY = re.compile(
    r"(javax?|jdk|sun|jakarta|kotlinx?|scala|groovy|clojure|androidx?|junit|akka|reactor|okhttp3|retrofit2|feign"
    r"|com\.(?:sun|android|google|fasterxml|zaxxer|mysql|mongodb|intellij|amazonaws)"
    r"|org\.(?:apache|springframework|junit|testng|mockito|assertj|hamcrest|gradle|codehaus|hibernate|eclipse|jboss"
    r"|glassfish|postgresql|h2|slf4j|aspectj|jetbrains|scalatest|openqa)"
    r"|io\.(?:netty|grpc|vertx|quarkus|micronaut|undertow|reactivex|micrometer|ktor)"
    r"|net\.bytebuddy|ch\.qos|software\.amazon|worker\.org\.gradle)\."
)
_TEST_CLASS = re.compile(r"Tests?\.[^.]++$")
_MODULE = re.compile(r"(?:[\w.@-]*+/(?!0x)){0,2}")


def _parse(lines: Lines, at: int, floor: int) -> Stack | None:
    start = at
    margin = None
    methods = []
    while (found := _FRAME.match(lines[at])) and margin in (None, found[1]):
        margin = found[1]
        methods.append(_MODULE.sub("", found[2], count=1))
        at += 1
    if margin is None:
        return None
    # Someone who runs a library's own tests is working on that library.
    tested = {_project(method) for method in methods if _TEST_CLASS.search(method)}
    frames = []
    for line, method in enumerate(methods, start):
        known = None if _project(method) in tested else _LIBRARY.match(method)
        frames.append(Frame(line, line + 1, lines[line], known[1] if known else None))
    return Stack(frames, margin, innermost_first=True, end=at)


def _project(method: str) -> tuple[str, ...]:
    return tuple(method.split(".", 3)[:3])


FORMAT = Format(hints=("\tat ", "\\tat ", "  at "), cues=("at ",), opening=_FRAME, parse=_parse)
