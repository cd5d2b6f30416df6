"""Works out what a shell line shows: a file's content, a program's output, or something unknown.

Each simple command gets a role from the tables below. A command that is in none of them is unknown, and one unknown
command that can print makes the whole line unknown. The tables therefore only decide how much is tidied, and a
command that is missing from them costs tokens, not a file's content.
"""

import enum
import functools
import re

from msgspec import Struct

from checkrein.api.shell import ShellCommand, ShellLine
from checkrein.api.shell_wrappers import SHELLS, Words, program_name, without_options


class Effects(Struct, frozen=True):
    """The flags of a `ToolCall` that say what it does."""

    reads_file: bool = False
    runs_program: bool = False
    searches: bool = False
    waits: bool = False


class _Role(enum.Enum):
    READ = enum.auto()
    PROGRAM = enum.auto()
    NEUTRAL = enum.auto()
    """Prints nothing, its own arguments, or what it is piped."""
    UNKNOWN = enum.auto()


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_GREPS = _names("grep egrep fgrep zgrep rg ag ack select-string findstr")
# These print the files that they are given, or else their input. The number is how many operands are not files.
_FILTERS = {
    **dict.fromkeys(_names("cat tac nl head tail less more bat batcat sort uniq cut paste column fold fmt rev pr"), 0),
    **dict.fromkeys(_names("expand strings xxd od hexdump base64 iconv zcat bzcat xzcat zstdcat"), 0),
    **dict.fromkeys(_GREPS | _names("sed gsed awk gawk mawk jq yq"), 1),
    "tr": 2,
}
_READERS = _names(
    "view diff sdiff diff3 colordiff comm join look dd xmllint pygmentize pdftotext get-content gc type "
    "json.tool pygments git:show git:diff git:blame git:annotate git:cat-file git:grep git:format-patch "
    "git:diff-tree git:range-diff hg:cat hg:diff svn:cat svn:diff gsutil:cat"
)
_NEUTRAL = _names(
    "cd pushd popd export unset set shopt declare local readonly source . alias umask ulimit true false : exit return "
    "break continue shift read test [ [[ echo printf sleep wait mkdir rmdir rm cp mv ln touch chmod chown kill pkill "
    "killall tee wc pwd date which whoami basename dirname realpath mktemp seq yes clear sync disown deactivate "
    "conda:activate git:add"
)
_PROGRAMS = _names(
    "pytest py.test unittest nosetests tox nox coverage mypy pyright pylint flake8 pre-commit pip ruff:check "
    "sphinx-build django-admin torchrun accelerate deepspeed "
    "jest vitest mocha playwright cypress tsc eslint webpack vite next "
    "make gmake cmake ctest ninja meson bazel mvn mvnw gradle gradlew ant sbt configure "
    "gcc g++ cc c++ clang clang++ rustc javac ghc gfortran nvcc pdflatex latexmk valgrind "
    "rspec rake phpunit apt apt-get apk yum dnf pacman rsync ffmpeg "
    "wget gdown dpkg find cmp file stat id ss md5sum sha256sum "
    "ls tree du df ps free uname nproc lscpu nvidia-smi ping journalctl systemctl:status ansible-playbook "
    "git:clone git:fetch git:pull git:push git:status git:checkout git:switch git:merge git:rebase git:commit "
    "git:init git:branch git:submodule git:lfs docker:build docker:pull docker:push docker:logs docker:ps "
    "kubectl:logs kubectl:apply kubectl:rollout terraform:init terraform:apply"
)
_BUILD_TOOLS = _names("npm pnpm yarn bun deno cargo go dotnet swift mix uv poetry conda mamba brew bundle gem composer")
_BUILD_VERBS = _names(
    "test t run start build install i ci add remove update upgrade sync lock check clippy vet lint bench compile get "
    "mod create restore nextest typecheck"
)
# For each interpreter, the options whose value is code.
_INTERPRETERS = {
    **dict.fromkeys(("python", "pypy", "ipython"), ("-c",)),
    **dict.fromkeys(("node", "tsx", "ts-node"), ("-e", "--eval", "-p", "--print")),
    **dict.fromkeys(("ruby", "perl", "rscript", "julia", "lua"), ("-e", "-E")),
    **dict.fromkeys((*SHELLS, "java"), ()),
    "php": ("-r",),
}
# For these, exit status 1 is the answer "no".
_SEARCHES = _GREPS | _names(
    "find fd fdfind locate which whereis pgrep pidof lsof test [ [[ command git:grep "
    "diff cmp git:diff git:check-ignore host nslookup pip:show"
)
_WAITS = _names(
    "sleep wait watch start-sleep inotifywait wait-on wait-for-it kubectl:wait docker:wait kubectl:rollout "
    "timeout:/t squeue qstat"
)

_GLOBAL_OPTIONS = "-C -c --git-dir --work-tree -n --namespace --context --prefix --filter -w"
# With one of these, even a build tool prints source: `gcc -E`, `ruff check --diff`, `eslint --stdin`.
_SHOWS_SOURCE = _names("-E - -O- -o- -qO- --output-document=- --diff --stdout --stdin /dev/stdout")
_OPTION_TO_SHOW = re.compile(r"--(?:print|show|dump)-?(?:[cC]onfig|current-patch)")
_TASK_RUNNERS = _names("make gmake ninja gradle gradlew mvn mvnw rake ant django-admin")
_LISTS_DEFINITIONS = _names("set alias declare export")
_TERMINAL = re.compile(r"/dev/(?:std(?:out|err)|tty|fd/\d+)")
# In a script for `sed` or `awk`: a command that reads a file or runs a program.
_SCRIPT_READS = re.compile(r"\b(?:system\(|getline\b)|(?:^|[;{/$\d])\s*[rRe](?: |$)")
_NAMED_TO_SHOW = re.compile(r"(?i)(?<![a-z])(?:cat|show|print|dump|read|view|get|fetch|export|render|extract|decode)")
_NAMED_TO_RUN = re.compile(r"(?i)test|build|install|setup|train|bench|lint")
_VARIABLE = re.compile(r"\$\{?[A-Za-z_]")
_CODE_READS = re.compile(r"\.read_(?:text|bytes)\(|\bread_?[fF]ile(?:Sync)?\(|\bopen\(|\bgetsource\w*\(|File\.read")
_CODE_PRINTS = re.compile(r"\b(?:p?print|puts|echo|console\.log|stdout)\b")
_CODE_MAY_READ = re.compile(
    r"(?i)open|read|load|file|stdin|argv|input|source|linecache|subprocess|system|exec|spawn|request|fetch|http|<>|`"
    r"|\.json\b"
)
_CODE_WAITS = re.compile(r"\b(?:(?:time|asyncio)\.sleep|setTimeout|waitForTimeout|wait_for_timeout)\(")


def line_effects(line: ShellLine) -> Effects:
    roles: set[_Role] = set()
    is_waiting, own = False, []
    for command in line.commands:
        is_waiting = is_waiting or _waits(command)
        if command.wrapper:
            continue
        # A program whose output goes to a file still prints its errors.
        if (role := _role(command)) is _Role.PROGRAM or not command.redirected:
            roles.add(role)
        if not command.substituted:
            own.append(command)
    return Effects(
        reads_file=_Role.READ in roles,
        runs_program=line.complete and _Role.PROGRAM in roles and roles.isdisjoint((_Role.READ, _Role.UNKNOWN)),
        searches=_searches(own),
        waits=is_waiting,
    )


def code_effects(code: str) -> Effects:
    """Of code for an interpreter that lives on between calls. It may print what an earlier call read, so it is never
    known to show only a program's output."""
    return Effects(reads_file=bool(_CODE_READS.search(code)), waits=bool(_CODE_WAITS.search(code)))


def _is_in(command: ShellCommand, names: frozenset[str]) -> bool:
    """`names` holds programs, and pairs written `program:subcommand`."""
    program = command.program.lower()
    if program in names:
        return True
    return program in _with_subcommands(names) and f"{program}:{_subcommand(command)}" in names


@functools.cache
def _with_subcommands(names: frozenset[str]) -> frozenset[str]:
    return frozenset(name.partition(":")[0] for name in names if ":" in name)


def _subcommand(command: ShellCommand) -> str:
    words = command.words[1:]
    if words and words[0].startswith("-"):
        words = without_options(words, _GLOBAL_OPTIONS)
    return words[0] if words else ""


def _role(command: ShellCommand) -> _Role:
    program, arguments = command.program.lower(), command.words[1:]
    if program in _FILTERS:
        return _filter_role(command)
    if _is_in(command, _READERS) or (program == "git" and _shows_patch(command)):
        return _Role.READ
    if program in _INTERPRETERS:
        return _interpreter_role(command)
    if _is_in(command, _NEUTRAL):
        copies_input = program in ("read", "tee") and command.input_file is not None
        copies_file = program == "cp" and any(map(_TERMINAL.fullmatch, arguments))
        if copies_input or copies_file:
            return _Role.READ
        # In a shell that lives on, a variable may hold what an earlier call read.
        shows_variable = program in ("echo", "printf") and any(map(_VARIABLE.search, arguments))
        shows_definitions = program in _LISTS_DEFINITIONS and arguments[:1] in ((), ("-f",), ("-p",))
        runs_script = program in ("source", ".") and _shows(arguments)
        return _Role.UNKNOWN if shows_variable or shows_definitions or runs_script else _Role.NEUTRAL
    if _SHOWS_SOURCE.intersection(arguments) or any(map(_OPTION_TO_SHOW.match, arguments)):
        return _Role.UNKNOWN
    if program in _TASK_RUNNERS and (_shows(arguments) or "-n" in arguments):
        return _Role.UNKNOWN
    if _is_in(command, _PROGRAMS):
        return _Role.PROGRAM
    if program in _BUILD_TOOLS:
        verb = _subcommand(command)
        is_known = verb in _BUILD_VERBS or (verb == "pip" and program == "uv")
        return _Role.PROGRAM if is_known and not (verb == "run" and _shows(arguments)) else _Role.UNKNOWN
    is_script = "/" in command.words[0] or program.endswith((".sh", ".py"))
    return _Role.PROGRAM if is_script and _NAMED_TO_RUN.search(program) and not _shows([program]) else _Role.UNKNOWN


def _shows_patch(git: ShellCommand) -> bool:
    is_verbose = _subcommand(git) in ("status", "commit") and not {"-v", "-vv", "--verbose"}.isdisjoint(git.words)
    return is_verbose or not {"-p", "--patch"}.isdisjoint(git.words)


def _shows(words: Words | list[str]) -> bool:
    """Whether a script's name or subcommand suggests that it prints a document: `show_config.py`, `dumpdata`."""
    return any(_NAMED_TO_SHOW.search(program_name(word)) for word in [w for w in words if not w.startswith("-")][:2])


def _filter_role(command: ShellCommand) -> _Role:
    program, arguments = command.program.lower(), command.words[1:]
    options = [word for word in arguments if word.startswith("-")]
    if program in ("sed", "gsed") and any(re.match(r"-[Enr]*i|--in-place", option) for option in options):
        return _Role.READ if any(map(_TERMINAL.search, arguments)) else _Role.NEUTRAL
    if program.endswith(("sed", "awk")) and any(map(_SCRIPT_READS.search, arguments)):
        return _Role.READ
    if not command.piped and command.input_text is None:
        return _Role.READ
    # An option's value is counted as a file unless it is a number, which errs towards a read.
    operands = [word for word in arguments if not word.startswith("-") and not word.lstrip("+").isdigit()]
    recurses = program in _GREPS and any(re.fullmatch(r"-[A-Za-z]*[rR][A-Za-z]*|--recursive", o) for o in options)
    return _Role.READ if recurses or len(operands) > _FILTERS[program] else _Role.NEUTRAL


def _interpreter_role(command: ShellCommand) -> _Role:
    program, arguments = command.program.lower(), command.words[1:]
    operands = without_options(arguments, "-W -X -cp -classpath --require --import")
    options = arguments[: len(arguments) - len(operands)]
    if program in ("perl", "ruby"):
        if any(re.match(r"-[0-9a-z]{0,5}i", option) for option in options):
            return _Role.NEUTRAL
        if any(re.fullmatch(r"-[0-9a-z]*[np][0-9a-z]*", option) for option in options):
            return _Role.UNKNOWN if command.piped else _Role.READ
    if "-m" in options and operands:
        return _role(ShellCommand(operands))
    code = _inline_code(command)
    if code is None:
        if not operands:
            return _Role.UNKNOWN if command.piped or command.input_file else _Role.PROGRAM
        return _Role.UNKNOWN if _shows(operands) or "-" in options else _Role.PROGRAM
    if _CODE_READS.search(code) and (_CODE_PRINTS.search(code) or "-p" in options):
        return _Role.READ
    return _Role.UNKNOWN if _CODE_MAY_READ.search(code) else _Role.PROGRAM


def _inline_code(command: ShellCommand) -> str | None:
    """The code that an interpreter is given in an argument or a here-document, and not in a file."""
    flags = _INTERPRETERS.get(command.program.lower())
    if flags is None:
        return None
    arguments = command.words[1:]
    for at, word in enumerate(arguments):
        is_bundle = re.fullmatch(r"-[A-Za-z]{2,3}", word) and f"-{word[-1]}" in flags and word != "-cp"
        if word in flags or is_bundle:
            return "\n".join(arguments[at + 1 :])
        if word == "-":
            break
        if not word.startswith("-") and arguments[at - 1] not in ("-W", "-X"):
            return None
    return command.input_text


def _searches(commands: list[ShellCommand]) -> bool:
    """Whether the exit status may be a search's: the line ends in one, or does nothing else that could fail."""
    found = [_is_in(command, _SEARCHES) or "--check" in command.words for command in commands]
    if not any(found):
        return False
    others = (_role(command) for command, is_search in zip(commands, found, strict=True) if not is_search)
    return found[-1] or all(role in (_Role.NEUTRAL, _Role.READ) for role in others)


def _waits(command: ShellCommand) -> bool:
    program, arguments = command.program, command.words[1:]
    return (
        _is_in(command, _WAITS)
        or (program in ("gh", "aws", "az") and bool({"watch", "--watch", "wait"} & set(arguments[:5])))
        or (program == "ps" and "-p" in arguments)
        or (program == "tail" and bool({"-f", "-F", "--follow"} & set(arguments)))
        or bool(_CODE_WAITS.search(_inline_code(command) or ""))
    )
