"""Every name that a program or a script can rely on, as a line each."""

import inspect
import re
import sys

from place import run


def of_commands(*command):
    text = run(*command, "--help")
    own, _, settings = text.partition("\nSettings")
    for flag in re.findall(r"^  (?:-.,)?(--[-a-z]+)", own + settings, re.MULTILINE):
        yield " ".join((*command, flag))
    for name in re.findall(r"^  ([a-z]+) ", text.partition("\nSubcommands:")[2], re.MULTILINE):
        yield from of_commands(*command, name)


def of_library(build, name):
    for line in run("nm", "-DC", "--defined-only", f"{build}/lib/{name}.so").splitlines():
        _, kind, symbol = line.split(" ", 2)
        if kind == "T":
            yield re.sub(r"\[abi:\w+\]|__cxx11::|, std::(allocator|char_traits)<\w+> ?", "", symbol)


def of_programs(build):
    libraries = (*of_library(build, "libkiln"), *of_library(build, "libkiln-engine"))
    return sorted({*of_commands("kiln"), *of_commands("kilnd"), *libraries})


def of_object(name, value):
    yield name
    if inspect.isfunction(value):
        yield from (f"{name}({each})" for each in inspect.signature(value).parameters)
    elif inspect.isclass(value):
        for member, inner in vars(value).items():
            if not member.startswith("_") or (member.endswith("__") and inspect.isfunction(inner)):
                yield from of_object(f"{name}.{member}", inner)


def of_package(build):
    sys.path.insert(0, f"{build}/tests/python/site")
    import kiln.cuda
    import kiln.engine

    return sorted(
        line
        for module in (kiln, kiln.cuda, kiln.engine)
        for name in module.__all__
        for line in of_object(f"{module.__name__}.{name}", getattr(module, name))
    )
