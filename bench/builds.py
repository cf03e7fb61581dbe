"""Real builds from clean, bare, with Kiln and with ccache, for scripts/bench-builds.

Each project is built bare. Then each cache, empty and with its default settings, builds it three
times: cold, again in the same directory, and in a new one. Every build begins with an empty
directory and an empty HOME, so no framework's own cache helps, and includes its configure step.

The compilers' time is the summed wall time of the outermost compiler commands, with links, probes
and the cache's own work. A small timer, first on PATH under each compiler's name, takes its folder
off PATH, runs the next program of that name, and logs how long that took. The next program is the
compiler, Kiln's shim or ccache's link. So the timer is outside the cache, which sees the same
arguments and PATH as without it, and build systems record the same compiler path in every run.
A compiler that is run by its absolute path would escape the timer: the report says so when a build
ran another number of commands than the bare one.

A machine's speed drifts by more than a miss costs. So in the cold build of a long project, the
timer also runs a random third of the commands bare, just before or just after Kiln, and the cost of
a miss is the ratio of those pairs' times.

Outputs are the objects, programs, libraries, modules, precompiled headers and dependency files that
a build leaves. Those of the cold and the repeated build are compared with the bare build's.
"""

import argparse
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TypedDict

from build_projects import Project, projects
from figure import note, shown

ROOT = Path(__file__).resolve().parent.parent
TOOLS = ROOT / "build/bench-builds"
PATH = f"{TOOLS}/python/bin:/usr/bin:/bin"
COMPILER = re.compile(r"(\w+-linux-gnu-)?(cc|c\+\+|gcc|g\+\+|cpp|gfortran|f77|f95)(-\d+)?")
# The names differ in length, since a path's length alone can reach an output.
FIRST, SECOND = "first", "another"

TIMER = r"""
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

static double timed(const char* program, char** words, int is_quiet, int* status) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int stream = 0; is_quiet && stream < 3; ++stream)
    posix_spawn_file_actions_addopen(&actions, stream, "/dev/null", O_RDWR, 0);
  pid_t child;
  const double start = now();
  if (posix_spawn(&child, program, &actions, NULL, words, environ)) exit(126);
  if (waitpid(child, status, 0) < 0) exit(126);
  return now() - start;
}

static double timed_bare(char** words) {
  char* given = words[0];
  int status;
  if (asprintf(&words[0], "/usr/bin/%s", basename(given)) < 0) exit(126);
  const double seconds = timed(words[0], words, 1, &status);
  words[0] = given;
  return seconds;
}

int main(int count, char** words) {
  char *rest = strdup(getenv("PATH")), *path = calloc(strlen(rest) + 2, 1), *program = NULL;
  for (char *folder, *file; (folder = strsep(&rest, ":"));) {
    if (strcmp(folder, FOLDER) == 0) continue;
    strcat(strcat(path, ":"), folder);
    if (!program && asprintf(&file, "%s/%s", folder, basename(words[0])) > 0 && !access(file, X_OK))
      program = file;
  }
  if (!program) return 127;
  setenv("PATH", path + 1, 1);
  if (strchr(words[0], '/')) words[0] = program;

  const int is_paired = getenv("PAIRED") && arc4random_uniform(3) == 0;
  int is_bare_first = arc4random_uniform(2), status;
  // The precompiled header that the build goes on with must be the one that Kiln saw made.
  for (int i = 0; i < count; ++i) is_bare_first |= strcmp(words[i], "c++-header") == 0;
  double bare = is_paired && is_bare_first ? timed_bare(words) : 0;
  const double seconds = timed(program, words, 0, &status);
  if (is_paired && !is_bare_first) bare = timed_bare(words);

char* line;
  size_t size;
  FILE* text = open_memstream(&line, &size);
  fprintf(text, "%f\t%f\t%s\t", seconds, bare, get_current_dir_name());
  for (int i = 0; i < count; ++i)
    fprintf(text, "%.*s%c", (int)strcspn(words[i], "\n"), words[i], i + 1 < count ? ' ' : '\n');
  fclose(text);
  if (write(open(LOG, O_WRONLY | O_APPEND), line, size) < 0) return 126;
  if (WIFSIGNALED(status)) raise(WTERMSIG(status));
  return WIFEXITED(status) ? WEXITSTATUS(status) : 126;
}
"""

# Runs inside `kiln run`, which may point variables at its shims. Those must meet the timer too.
PRELUDE = """
for variable in CC CXX CPP FC F77 LDSHARED LDCXXSHARED; do
  program=${!variable%% *}
  [[ $program == /* ]] || continue
  [[ $(command -v "${program##*/}") == "$program" ]] || PATH=${program%/*}:$PATH
  export "$variable=${!variable#"${program%/*}/"}"
done
PATH=$1:$PATH
HOME=$PWD/home
"""


class Build(TypedDict):
    seconds: float
    compiler_seconds: float
    commands: int
    pairs: list[tuple[float, float]]  # The seconds of a command, and of the same command bare.
    works: bool
    outputs: dict[str, str]  # Digests, by path within the directory.
    counters: dict[str, int]


class Result(TypedDict):
    setting: str  # Builds are comparable only while this stays the same.
    builds: dict[str, Build]


class Cache(NamedTuple):
    """The default is no cache."""

    name: str = "bare"
    prefix: tuple[str, ...] = ()
    variables: dict[str, str] = {}
    statistics: tuple[str, ...] = ()


def remove(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)


def emptied(folder: Path) -> Path:
    remove(folder)
    folder.mkdir(parents=True)
    return folder


def compiler_names() -> list[str]:
    return [name for name in os.listdir("/usr/bin") if COMPILER.fullmatch(name)]


def outputs_in(directory: Path) -> dict[str, str]:
    digests = {}
    for path in sorted(directory.rglob("*")):
        if path.is_file() and not path.is_symlink():
            content = path.read_bytes()
            is_binary = content.startswith((b"\x7fELF", b"!<arch>"))
            if is_binary or path.suffix in (".d", ".gch", ".mod", ".smod", ".Plo", ".Po"):
                digests[str(path.relative_to(directory))] = hashlib.sha256(content).hexdigest()
    return digests


def differing(one: Build, other: Build) -> set[str]:
    """An output with a random name counts as equal if the other build has the same bytes."""
    return {
        path
        for ours, theirs in ((one["outputs"], other["outputs"]), (other["outputs"], one["outputs"]))
        for path, digest in ours.items()
        if (theirs[path] != digest if path in theirs else digest not in theirs.values())
    }


class Bench:
    """Builds one project, all within one folder."""

    def __init__(self, project: Project, folder: Path) -> None:
        self.project = project
        self.folder = emptied(folder)
        self.logs = emptied(folder / "logs")
        self.timers = emptied(folder / "timers")
        self.timer_log = self.logs / "running"
        self.variables = {
            "PATH": PATH,
            "HOME": str(emptied(folder / "home")),
            "TMPDIR": str(emptied(folder / "tmp")),
            "LANG": "C.UTF-8",
            "GIT_CEILING_DIRECTORIES": str(folder.parent),
            "JOBS": str(len(os.sched_getaffinity(0))),
            "TOOLS": str(TOOLS),
            **project.variables,
        }
        timer = self.timers / "timer"
        paths = [f'-DFOLDER="{self.timers}"', f'-DLOG="{self.timer_log}"']
        command = ["/usr/bin/cc", "-O2", "-static", *paths, "-xc", "-", "-o", str(timer)]
        subprocess.run(command, input=TIMER, text=True, check=True)
        for name in compiler_names():
            os.link(timer, self.timers / name)

    def output(self, cache: Cache, *command: str) -> str:
        return subprocess.check_output(command, env=self.variables | cache.variables, text=True)

    @contextmanager
    def kiln(self, program: str) -> Iterator[Cache]:
        variables = {"KILN_DIR": str(self.folder / "kiln")}
        cache = Cache("kiln", (program, "run", "--"), variables, (program, "stats", "--json"))
        try:
            yield cache
        finally:
            subprocess.run([program, "stop"], env=self.variables | variables, capture_output=True)

    @contextmanager
    def ccache(self, program: str) -> Iterator[Cache]:
        links = emptied(self.folder / "ccache-links")
        for name in compiler_names():
            if re.search(r"cc|\+\+", name):  # It supports no other language here.
                (links / name).symlink_to(program)
        variables = {"CCACHE_DIR": str(self.folder / "ccache"), "PATH": f"{links}:{PATH}"}
        yield Cache("ccache", (), variables, (program, "--print-stats"))

    def counters(self, cache: Cache) -> dict[str, int]:
        if not cache.statistics:
            return {}
        text = self.output(cache, *cache.statistics)
        if cache.name == "ccache":
            noise = re.compile(r"timestamp|storage|size|files_in|^(direct|preprocessed)_cache_miss")
            pairs = map(str.split, text.splitlines())
            return {name: int(value) for name, value in pairs if not noise.search(name)}
        values = json.loads(text)
        counters = {name: values.get(name, 0) for name in ("hits", "joined", "compiles")}
        for kind in ("uncached", "fallbacks"):
            counters |= {f"{kind} ({why})": n for why, n in values[f"{kind}_reasons"].items()}
        return counters

    def build(self, cache: Cache, label: str, place: str = FIRST) -> Build:
        directory = emptied(self.folder / place)
        home = emptied(directory / "home")
        for name, text in self.project.files.items():
            (directory / name).write_text(text)
        self.timer_log.write_text("")
        log = self.logs / f"{label}.log"
        log.write_text("")

        def succeeds(prefix: tuple[str, ...], script: str, variables: dict[str, str]) -> bool:
            with log.open("a") as stream:
                return not subprocess.call(
                    [*prefix, "bash", "-ec", script, "bash", self.timers],
                    cwd=directory,
                    env=self.variables | variables,
                    stdin=subprocess.DEVNULL,
                    stdout=stream,
                    stderr=stream,
                )

        is_paired = self.project.is_long and label == "kiln-cold"
        variables = cache.variables | ({"PAIRED": "1"} if is_paired else {})
        before = self.counters(cache)
        start = time.perf_counter()
        is_built = succeeds(cache.prefix, PRELUDE + self.project.build, variables)
        seconds = time.perf_counter() - start
        counters = {name: n - before.get(name, 0) for name, n in self.counters(cache).items()}
        commands = self.timer_log.rename(self.logs / f"{label}.commands").read_bytes().splitlines()
        times = [(float(line.split()[0]), float(line.split()[1])) for line in commands]
        outputs = outputs_in(directory)
        if (home / ".cache/ccache").exists():
            sys.exit(f"the build found ccache by itself: see {log}")
        works = is_built and succeeds((), self.project.check, {"HOME": str(home)})
        note(f"{self.folder.name}, {label}: {seconds:.1f} s, {len(commands)} compiler commands")
        if not works:
            note(f"It failed. {log} ends:\n{log.read_text(errors='replace')[-1500:]}")
        return Build(
            seconds=seconds,
            compiler_seconds=sum(own for own, _ in times),
            commands=len(commands),
            pairs=[(own, bare) for own, bare in times if bare],
            works=works,
            outputs=outputs,
            counters={name: n for name, n in counters.items() if n},
        )


def measure(bench: Bench, builds: dict[str, Build], options: argparse.Namespace) -> None:
    """Adds to `builds`, or replaces what it holds."""
    if "bare" not in options.skip:
        builds.pop("bare-again", None)
        builds["bare"] = bench.build(Cache(), "bare")
    if not builds["bare"]["works"]:
        return
    for name, start in (("ccache", bench.ccache), ("kiln", bench.kiln)):
        if name in options.skip:
            continue
        program = os.path.abspath(shutil.which(vars(options)[name]) or sys.exit(f"no {name}"))
        with start(program) as cache:
            for step, place in (("cold", FIRST), ("same", FIRST), ("new", SECOND)):
                builds[f"{name}-{step}"] = bench.build(cache, f"{name}-{step}", place)
            if name == "kiln" and options.why:
                note(bench.output(cache, program, "why"))
    is_in_doubt = any(differences(builds, name) for name in caches_in(builds))
    if options.recheck and is_in_doubt and "bare-again" not in builds:
        builds["bare-again"] = bench.build(Cache(), "bare-again")


def caches_in(builds: dict[str, Build]) -> list[str]:
    return [name for name in ("kiln", "ccache") if f"{name}-new" in builds]


def differences(builds: dict[str, Build], cache: str) -> set[str]:
    cold, same = (differing(builds["bare"], builds[f"{cache}-{step}"]) for step in ("cold", "same"))
    return cold | same


def unreproducible(builds: dict[str, Build], paths: set[str]) -> set[str]:
    """Those of `paths` on which two bare builds disagree, or that are named anew in each build."""
    if "bare-again" not in builds:
        return set()
    bare, again = builds["bare"], builds["bare-again"]
    unstable = paths & differing(bare, again)
    renamed = {Path(path).suffix for path in unstable if path not in again["outputs"]}
    return unstable | {p for p in paths if p not in bare["outputs"] and Path(p).suffix in renamed}


def cost_of_misses(cold: Build, bare: Build) -> str:
    if pairs := cold["pairs"]:
        ratio = sum(own for own, _ in pairs) / sum(other for _, other in pairs)
        return f"{ratio:.3f} in {len(pairs)} pairs"
    compilers = cold["compiler_seconds"] / bare["compiler_seconds"]
    return f"{cold['seconds'] / bare['seconds']:.2f}, {compilers:.2f}"


def report(results: dict[str, Result]) -> None:
    print(
        "| Project | Bare: build, compilers | Cache | Saved, same directory | Saved, new directory "
        "| Cold / bare: build, compilers | Outputs equal | Works in the new directory |\n"
        "|---|---|---|---|---|---|---|---|"
    )
    details = []
    for project, result in results.items():
        builds = result["builds"]
        bare = builds["bare"]
        spent = bare["compiler_seconds"]
        times = f"{shown(bare['seconds'], 's')}, {shown(spent, 's')}"
        if not caches_in(builds):
            print(f"| {project} | {times if bare['works'] else '**failed**'} | | | | | | |")
        for cache in caches_in(builds):
            cold, same, new = (builds[f"{cache}-{step}"] for step in ("cold", "same", "new"))
            unequal = differences(builds, cache)
            unstable = unreproducible(builds, unequal)
            total = len(bare["outputs"])
            saved = [
                f"{1 - build['compiler_seconds'] / spent:.1%}" if build["works"] else "**failed**"
                for build in (same, new)
            ]
            row = [
                project,
                times,
                cache,
                *saved,
                cost_of_misses(cold, bare),
                f"{len(bare['outputs'].keys() - unequal)} of {total}"
                + (f", {len(unstable & bare['outputs'].keys())} vary bare too" if unstable else ""),
                "yes" if new["works"] else "**no**",
            ]
            print("|", " | ".join(row), "|")
            details.append(f"\n{project}, {cache}:")
            for step, build in (("cold", cold), ("same", same), ("new", new)):
                facts = [f"{build['commands']} commands"]
                if build["commands"] != bare["commands"]:
                    facts[0] += f" (**the bare build ran {bare['commands']}**)"
                facts += [f"{name} {n}" for name, n in build["counters"].items()]
                details.append(
                    f"- {step}: {', '.join(facts)}{'' if build['works'] else ', failed'}"
                )
            for title, paths in (("differ", unequal - unstable), ("vary bare too", unstable)):
                if paths:
                    details.append(f"- {title}: {', '.join(sorted(paths))}")
    print(*details, sep="\n")


def parse_options() -> argparse.Namespace:
    names = list(projects(ROOT, []))
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("projects", nargs="*", default=names, help=f"by default all: {', '.join(names)}")
    add("--kiln", default=str(ROOT / "build/bin/kiln"), help="the launcher to measure")
    add("--ccache", default="ccache", help="the ccache to measure")
    add("--skip", action="append", default=[], choices=("bare", "ccache", "kiln"))
    add("--results", type=Path, help="a JSON file that keeps results, and supplies skipped ones")
    add("--recheck", action="store_true", help="if outputs differ, see whether bare ones do too")
    add("--why", action="store_true", help="print `kiln why` after the build in a new directory")
    add("--work", type=Path, default=TOOLS / "work", help="holds a folder for each project")
    add("--keep", action="store_true", help="keep those folders, with their caches and logs")
    add("--source", type=Path, help="Kiln's source to build, in place of a copy of HEAD")
    add("--target", action="append", default=[], help="build only this target of Kiln's")
    options = parser.parse_args()
    if unknown := set(options.projects) - set(names):
        parser.error(f"there is no project {', '.join(sorted(unknown))}")
    return options


def load(file: Path | None) -> dict[str, Result]:
    results: dict[str, Result] = json.loads(file.read_text()) if file and file.exists() else {}
    return results


def main() -> None:
    options = parse_options()
    results: dict[str, Result] = {}
    for name in options.projects:
        folder = options.work.resolve() / name
        source = options.source.resolve() if options.source else folder / "source"
        project = projects(source, options.target)[name]
        if not (TOOLS / project.needs).exists():
            note(f"Leaving out {name}: {TOOLS / project.needs} is not installed")
            continue
        bench = Bench(project, folder)
        revision = ""
        if name.startswith("kiln") and not options.source:
            git = ["git", "-C", str(ROOT)]
            revision = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
            archive = subprocess.check_output([*git, "archive", revision])
            subprocess.run(["tar", "-x"], cwd=emptied(source), input=archive, check=True)

        setting = hashlib.sha256(f"{folder} {revision} {project}".encode()).hexdigest()
        result = load(options.results).get(name)
        if not result or result["setting"] != setting:
            if "bare" in options.skip:
                sys.exit(f"--results has no bare build of {name} from this source and folder")
            result = Result(setting=setting, builds={})
        measure(bench, result["builds"], options)
        results[name] = result
        if options.results:
            options.results.write_text(json.dumps(load(options.results) | {name: result}, indent=1))
        if options.keep or not all(build["works"] for build in result["builds"].values()):
            note(f"Kept {folder}")
        else:
            remove(folder)
    report(results)
    builds = (build for result in results.values() for build in result["builds"].values())
    sys.exit(0 if all(build["works"] for build in builds) else 1)


if __name__ == "__main__":
    main()
