"""Draws a random command, with the tree and the variables that it runs in."""

import os
import shutil
from dataclasses import dataclass, field
from random import Random

from options import ROOT, draw_option

PLANTED_AT = 1_000_000_000  # Every planted file's mtime, since some outputs record it.
COMPILERS = {"gcc": 38, "g++": 15, "clang": 33, "clang++": 12, "nvcc": 2}

# Options that most builds use, so that drawn ones meet them often.
EVERYDAY = (
    *("-g", "-g", "-O1", "-O2", "-Wall", "-Wall", "-fPIC", "-MD", "-MMD -MP", "-DEXTRA"),
    *("-MD -MF out/needs.d", f"-ffile-prefix-map={ROOT}=.", "-pipe", "-Werror"),
)
VARIABLES = {
    "CPATH": ("shadow", f"{ROOT}/shadow", "absent"),
    "C_INCLUDE_PATH": ("shadow", f"{ROOT}/shadow"),
    "LIBRARY_PATH": ("out", f"{ROOT}/out"),
    "LD_RUN_PATH": (f"{ROOT}/out",),
    "LANG": ("C", "C.UTF-8"),
    "LC_ALL": ("C", "C.UTF-8"),
    "SOURCE_DATE_EPOCH": ("0", "1700000000"),
    "TZ": ("UTC", "JST-9"),
    "TERM": ("dumb", "xterm"),
    "COLUMNS": ("40",),
    "GCC_COLORS": ("", "warning=01;32"),
    "DEPENDENCIES_OUTPUT": ("out/variable.d",),
    "CCC_OVERRIDE_OPTIONS": ("+-DEXTRA",),
    "WRAPPER_FLAG": ("-DEXTRA=3", "-O1"),
}
WRAPPERS = (
    '#!/bin/sh\nexec COMPILER $WRAPPER_FLAG "$@"\n',
    '#!/bin/sh\necho "$*" >>out/calls.log\nCOMPILER "$@" || exit\necho done\n',
    '#!/bin/bash\nwords=(${WRAPPER_FLAG:-} "$@")\necho "${#words[@]} words" >&2\n'
    'COMPILER "${words[@]}"\n',
    "#!/usr/bin/python3 -S\nimport os, sys\n"
    'extra = os.environ.get("WRAPPER_FLAG", "").split()\n'
    'os.execvp("COMPILER", ["COMPILER", *extra, *sys.argv[1:]])\n',
)


@dataclass
class Command:
    words: list = field(default_factory=list)
    files: dict = field(default_factory=dict)  # Each path's text and mode.
    symbolic_links: dict = field(default_factory=dict)
    hard_links: dict = field(default_factory=dict)
    variables: dict = field(default_factory=dict)
    stdin: str | None = None
    umask: int = 0o022
    has_job_variables: bool = False
    also_runs_elsewhere: bool = False

    def add(self, path, *lines, mode=0o644):
        self.files[path] = ("".join(f"{line}\n" for line in lines), mode)

    def plant(self, root):
        """Makes `root` hold this command's tree and nothing else."""
        shutil.rmtree(root, ignore_errors=True)
        (root / "out").mkdir(parents=True)
        for name, (text, mode) in self.files.items():
            path = root / name
            path.parent.mkdir(exist_ok=True)
            path.write_text(text.replace(ROOT, str(root)))
            path.chmod(mode)
            os.utime(path, (PLANTED_AT, PLANTED_AT))
        for name, target in self.symbolic_links.items():
            (root / name).symlink_to(target)
        for name, target in self.hard_links.items():
            (root / name).hardlink_to(root / target)


def draw_headers(random, command):
    command.add("empty.txt")
    command.add("include/extra.h", "#define FROM_EXTRA 1")
    command.add("shadow/deep.h", f"#define DEEP {random.randrange(100)}")
    command.add("late/deep.h", f"#define DEEP {random.randrange(100)}")
    value = ["#pragma once", "#include <deep.h>", f"#define VALUE {random.randrange(1000)}"]
    if random.random() < 0.1:
        value.append("static inline const char* header(void) { return __FILE__; }")
    if random.random() < 0.25:
        command.add("late/real.h", *value)
        command.symbolic_links["include/value.h"] = "../late/real.h"
    else:
        command.add("include/value.h", *value)
    command.symbolic_links["linked"] = "include"


def draw_source(random, function):
    header = random.choices(("value.h", "../include/value.h", f"{ROOT}/include/value.h"), (8, 1, 1))
    sometimes = (
        (0.2, "#include <stddef.h>"),
        (0.05, "#include <string.h>"),
        (0.15, f"const char* {function}_file = __FILE__;"),
        (0.04, f"int {function}_length = sizeof __FILE__;"),
        (0.02, f"const char* {function}_date = __DATE__;"),
        (0.2, f"void {function}_idle(void) {{ int spare; }}"),
        (0.08, "#warning look here"),
        (0.04, random.choice(("int broken = ;", '#include "absent.h"'))),
        (0.3, f"#ifdef EXTRA\nint {function}_extra = 1;\n#endif"),
    )
    return [
        f'#include "{header[0]}"',
        *(line for chance, line in sometimes if random.random() < chance),
        f"int {function}(void) {{",
        "  int sum = 0, n;",
        f"  for (n = 0; n < {random.randrange(2, 40)}; ++n) sum += n * VALUE;",
        "  return sum + DEEP;",
        "}",
    ]


def draw_old_output(random, command, output):
    kind = random.choice(("file", "read-only", "executable", "symbolic", "dangling", "hard"))
    if kind in ("symbolic", "dangling"):
        command.symbolic_links[output] = "older"
        if kind == "symbolic":
            command.add(os.path.join(os.path.dirname(output), "older"), "an old output")
        return
    command.add(
        output, "an old output", mode={"read-only": 0o444, "executable": 0o750}.get(kind, 0o644)
    )
    if kind == "hard":
        command.hard_links["twin"] = output


def draw_command(seed, index):
    """The same seed, index and compilers always give the same command."""
    random, command = Random(f"{seed} {index}"), Command()
    [compiler] = random.choices(list(COMPILERS), COMPILERS.values())
    is_cuda = compiler == "nvcc"
    suffix = "cu" if is_cuda else "cpp" if "+" in compiler else "c"
    absolute_share = random.choice((0, 0, 0.5, 1))

    def spell(path):
        return f"{ROOT}/{path}" if random.random() < absolute_share else path

    draw_headers(random, command)
    groups = [["-I" + spell(random.choice(("include", "include", "linked")))]]
    groups.append(["-isystem" if is_cuda else "-idirafter", spell("late")])
    everyday = ("-g", "-O2", "-MD", "-DEXTRA") if is_cuda else EVERYDAY
    groups += [words.split() for words in random.sample(everyday, random.randrange(4))]
    groups += [draw_option(random, compiler) for _ in range(random.choice((0, 1, 1, 2, 2, 3, 4)))]

    steps = ("-c", "-cubin", "-ptx", "-E") if is_cuda else ("-c",) * 4 + ("-S", "-E", "-shared", "")
    step = random.choice(steps)
    groups.append({"": [], "-shared": ["-shared", "-fPIC"]}.get(step, [step]))
    random.shuffle(groups)
    words = [word for group in groups for word in group]

    main = draw_source(random, "main")
    if is_cuda:
        main.append("__global__ void fill(int* p) { *p = VALUE; }")
    sources = "one" if is_cuda else random.choices(("one", "two", "stdin"), (7, 2, 1))[0]
    if sources == "stdin":
        command.stdin = "\n".join(main) + "\n"
        words += ["-x", "c++" if suffix == "cpp" else "c", "-"]
    else:
        command.add(f"src/main.{suffix}", *main)
        words.append(spell(f"src/main.{suffix}"))
    if sources == "two":
        command.add(f"src/other.{suffix}", *draw_source(random, "other"))
        words.append(spell(f"src/other.{suffix}"))

    output = {"-c": "main.o", "-S": "main.s"}.get(step, "a.out")
    if (sources != "two" or step in ("", "-shared")) and random.random() < 0.7:
        output = random.choice(("result", "out/result.o", "out/result.bin"))
        words += ["-o", spell(output)]
    if random.random() < 0.25:
        draw_old_output(random, command, output)
    if not is_cuda and random.random() < 0.05:
        command.add("words.rsp", *words)
        words = ["@words.rsp"]

    if random.random() < 0.25:
        script = random.choice(WRAPPERS).replace("COMPILER", compiler)
        command.add("tools/wrap", script, mode=0o755)
        compiler = spell("tools/wrap")
    command.words = [compiler, *words]
    for name in random.sample(sorted(VARIABLES), random.randrange(4)):
        command.variables[name] = random.choice(VARIABLES[name])
    command.umask = random.choice((0o022, 0o022, 0o002, 0o077))
    command.has_job_variables = random.random() < 0.5
    command.also_runs_elsewhere = random.random() < 0.3
    return command
