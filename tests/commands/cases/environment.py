"""The compiler gets the whole environment, and only what it consults can cost a hit."""

from . import case

case(
    "a variable that a plug-in reads is an input",
    r"""
    write plugin.c '#include <stdio.h>' '#include <stdlib.h>' 'int plugin_is_GPL_compatible;' \
      'int plugin_init(void* info, void* version) { return puts(getenv("STRICTNESS")) < 0; }'
    gcc -shared -fPIC plugin.c -o plugin.so
    unit
    for value in low high; do
      equal "$(STRICTNESS=$value $kiln gcc -fplugin=./plugin.so -c unit.c)" $value
    done
    """,
    hits=2,
)

case(
    "a variable that clang reads for one target is an input",
    r"""
    unit
    for major in 11 13; do
      MACOSX_DEPLOYMENT_TARGET=$major.0 $kiln clang --target=x86_64-apple-darwin -S unit.c
      grep "build_version macos, $major" unit.s
    done
    """,
    hits=2,
)

case(
    "a variable that one of nvcc's tools reads is an input",
    r"""
    write mix.cu '__global__ void mix(float* v) { v[threadIdx.x] = v[3] * v[4] + v[5]; }'
    $kiln nvcc -arch=sm_90 -cubin mix.cu
    mv mix.cubin usual.cubin
    OCG_FLAGS=-O0 $kiln nvcc -arch=sm_90 -cubin mix.cu
    fails cmp -s usual.cubin mix.cubin
    """,
    hits=2,
)

case(
    "links in diagnostics follow the terminal's variables",
    r"""
    write idle.c 'void idle(void) { int spare; }'
    for ending in bel st; do
      TERM=xterm TERM_URLS=$ending $kiln gcc -Wall -fdiagnostics-urls=always -c idle.c 2>$ending
    done
    fails cmp -s bel st
    """,
    hits=2,
)

case(
    "a link with LTO gets make's job server",
    r"""
    program main.c 'puts("hi")'
    gcc -flto -frandom-seed=1 -c main.c
    write Makefile 'main:' $'\t'"+$kiln gcc -flto=jobserver main.o -o main"
    make --silent --jobs=2
    rm Makefile
    ./main
    """,
    hits=1,
)

case(
    "a scheduler's variables cost a shell wrapper no hit",
    r"""
    unit
    wrapper 'exec gcc -O1 "$@"'
    SLURM_JOB_ID=$run RANK=$run NOBODY_HAS_HEARD_OF_THIS=$run $kiln ./wrap -c unit.c
    """,
    hits=1,
)

case(
    "a library path that supplies nothing costs no hit",
    r"""
    unit
    mkdir libs-{bare,cold,warm}
    CUDA_HOME=$PWD/libs-$run LD_LIBRARY_PATH=$PWD/libs-$run $kiln gcc -c unit.c
    """,
    hits=1,
)

case(
    "another temporary directory and a longer PATH cost no hit",
    r"""
    unit
    mkdir {scratch,tools}-{bare,cold,warm}
    TMPDIR=$PWD/scratch-$run PATH=$PATH:$PWD/tools-$run $kiln gcc -c unit.c
    """,
    hits=1,
)

case(
    "a variable that was unset is an input too",
    r"""
    write usual/v.h 'int v = 1;'
    write other/v.h 'int v = 2;'
    write v.c '#include <v.h>'
    $kiln gcc -idirafter usual -S v.c -o usual.s
    mv usual.s first.s
    CPATH=other $kiln gcc -idirafter usual -S v.c -o usual.s
    fails cmp -s first.s usual.s
    """,
    hits=2,
)

case(
    "the locale chooses the quotes in diagnostics",
    r"""
    write idle.c 'void idle(void) { int spare; }'
    for locale in C C.UTF-8; do LC_ALL=$locale $kiln gcc -Wall -c idle.c 2>"said-$locale"; done
    fails cmp -s said-C said-C.UTF-8
    """,
    hits=2,
)

case(
    "a bash wrapper misses for the variable that it reads and for no other",
    r"""
    write v.c 'int v = VALUE;'
    executable wrap /bin/bash 'exec gcc "-DVALUE=${WANTED:-0}" "$@"'
    SLURM_JOB_ID=$run $kiln ./wrap -S v.c
    grep -F .zero v.s
    SLURM_JOB_ID=$run WANTED=7 $kiln ./wrap -S v.c
    grep 'long.7' v.s
    WANTED="sizeof(\"$run\")" $kiln ./wrap -S v.c
    """,
    hits=2,
    compiles=1,
)

case(
    "a Python wrapper misses for the variable that it reads and for no other",
    r"""
    write v.c 'int v = VALUE;'
    executable wrap /usr/bin/python3 'import os, sys' \
      'os.execvp("gcc", ["gcc", "-DVALUE=" + os.environ.get("WANTED", "0"), *sys.argv[1:]])'
    SLURM_JOB_ID=$run $kiln ./wrap -S v.c
    grep -F .zero v.s
    SLURM_JOB_ID=$run WANTED=7 $kiln ./wrap -S v.c
    grep 'long.7' v.s
    WANTED="sizeof(\"$run\")" $kiln ./wrap -S v.c
    """,
    hits=2,
    compiles=1,
)

case(
    "every variable counts for a wrapper that sums up the environment",
    r"""
    unit
    wrapper 'env | grep -v "^_=" | sort | cksum' 'exec gcc "$@"'
    for job in 1 2; do SLURM_JOB_ID=$job $kiln ./wrap -c unit.c >sum-$job; done
    fails cmp -s sum-1 sum-2
    SLURM_JOB_ID=$run $kiln ./wrap -c unit.c | wc -l
    """,
    hits=2,
    compiles=1,
)

case(
    "a variable whose name a wrapper puts together is an input",
    r"""
    unit
    wrapper 'half=MOO' 'eval "echo \$${half}D"' 'exec gcc "$@"'
    for mood in calm cross; do equal "$(MOOD=$mood $kiln ./wrap -c unit.c)" $mood; done
    """,
    hits=2,
)

case(
    "a Python wrapper that goes through all variables sees a new one",
    r"""
    unit
    executable wrap /usr/bin/python3 'import os, sys' \
      'print(*(name for name in os.environ if name.startswith("EXTRA_")), flush=True)' \
      'os.execvp("gcc", ["gcc", *sys.argv[1:]])'
    equal "$(EXTRA_A=1 $kiln ./wrap -c unit.c)" EXTRA_A
    equal "$(EXTRA_B=1 $kiln ./wrap -c unit.c)" EXTRA_B
    """,
    hits=2,
)

case(
    "a shell wrapper sees exactly the caller's environment",
    r"""
    unit
    wrapper 'env | grep -v "^_=" | sort' 'exec gcc "$@"'
    EMPTY= SPACED='a  b' $kiln ./wrap -c unit.c
    """,
    hits=1,
)

case(
    "a native wrapper sees exactly the caller's environment",
    r"""
    unit
    native_wrapper 'extern char** environ;' \
      'for (char** v = environ; *v; ++v) if (**v != 95) puts(*v);  // All but "_".'
    EMPTY= SPACED='a  b' $kiln ./wrap -c unit.c
    """,
    hits=1,
)

for how, statement in {
    "as it is": "",
    "in a child process": "if (fork()) return wait(0) < 0;",
    "after it has set one": 'setenv("OWN", "1", 1); v = environ;',
    "in a thread": "pthread_t t; pthread_create(&t, 0, show, v); return pthread_join(t, 0);",
    "with SIGTRAP ignored": "if (signal(SIGTRAP, SIG_IGN) != SIG_IGN) return 1;",
}.items():
    case(
        f"every variable counts for a native wrapper that goes through its list {how}",
        rf"""
        write wrap.c '#include <'{{pthread,signal,stdio,stdlib,string,sys/wait,unistd}}'.h>' \
          'extern char** environ;' 'void* show(void* list) {{' \
          '  for (char** v = list; *v; ++v) if (!memcmp(*v, "MOOD=", 5)) puts(*v);' \
          '  return 0; }}' \
          'int main(int count, char** words, char** v) {{ {statement} return !!show(v); }}'
        gcc wrap.c -o wrap
        unit
        {"trap '' TRAP" if "SIGTRAP" in how else ""}
        for mood in calm cross; do equal "$(MOOD=$mood $kiln ./wrap -c unit.c)" MOOD=$mood; done
        """,
        hits=2,
    )

for how, statement in {
    "execvp": "",
    "execve": 'extern char** environ; argv[0] = "/usr/bin/gcc"; execve(argv[0], argv, environ);',
    "setenv and execve": 'extern char** environ; setenv("OWN", "1", 1); argv[0] = "/usr/bin/gcc";'
    "execve(argv[0], argv, environ);",
    "posix_spawnp": "extern char** environ; int child, status, posix_spawnp(), wait();"
    'argv[0] = "gcc"; posix_spawnp(&child, "gcc", 0, 0, argv, environ);'
    "wait(&status); return status != 0;",
    "system": 'setenv("OWN", "1", 1); return system("gcc -c unit.c") != 0;',
}.items():
    case(
        f"a native wrapper that calls {how} misses for the variable that it reads and no other",
        f"""
        unit
        native_wrapper 'puts(getenv("MOOD")); fflush(stdout);' '{statement}'
        equal "$(SLURM_JOB_ID=$run MOOD=calm $kiln ./wrap -c unit.c)" calm
        equal "$(MOOD=$run $kiln ./wrap -c unit.c)" $run
        """,
        hits=1,
        compiles=1,
    )

case(
    "a wrapper's own SIGTRAP reaches it",
    r"""
    unit
    native_wrapper 'signal(SIGTRAP, _exit); raise(SIGTRAP);'
    for _ in 1 2; do equal "$(fails $kiln ./wrap -c unit.c)" 'status 5'; done
    """,
    hits=2,
)

# A failure is not stored when Kiln cannot see how full TMPDIR is.
for variable, compiles in (("TMPDIR", 2), ("TMP", 0)):
    case(
        f"a link that fails for a missing {variable} is not served the one that passed",
        f"""
        program main.c 'puts("")'
        unset TMPDIR
        $kiln clang main.c -o main
        for _ in 1 2; do {variable}=/no/such/place fails $kiln clang main.c -o main; done
        """,
        hits=3 - compiles,
        compiles=compiles,
    )

case(
    "a Python wrapper that asks for the temporary directory misses when that changes",
    r"""
    unit
    mkdir one two
    executable wrap /usr/bin/python3 'import tempfile' 'print(tempfile.gettempdir()[-3:])'
    for name in one two; do equal "$(TMPDIR=$PWD/$name $kiln ./wrap -c unit.c)" $name; done
    """,
    hits=2,
)

case(
    "a wrapper that counts the processors misses on fewer",
    r"""
    unit
    wrapper nproc
    equal "$($kiln ./wrap -c unit.c)" "$(nproc)"
    first=$(taskset -cp $$ | sed 's/.*: //; s/[-,].*//')
    equal "$(taskset -c "$first" $kiln ./wrap -c unit.c)" 1
    """,
    hits=2,
)

for how, making in {
    "a sourced file that is named like a library": r"""
        write flags.source 'echo "$MOOD"'
        wrapper '. ./flags.source'""",
    "a module of its own below lib/python3": r"""
        write lib/python3/mood.py 'import os' 'print(os.environ["MOOD"])'
        executable wrap '/usr/bin/python3 -B' 'import sys' 'sys.path += ["lib/python3"]' \
          'import mood'""",
    "Python's standard library": r"""
        executable wrap /usr/bin/python3 'import getpass' 'print(getpass.getuser())'""",
    "a Perl module of the system's": r"""
        executable wrap /usr/bin/perl 'use Env;' 'print "$MOOD\n";'""",
    "wordexp": r"""
        native_wrapper 'int wordexp(); struct { long n; char** v; long skipped; } words;' \
          'wordexp("$MOOD", &words, 0); puts(words.v[0]);'""",
    "a list that moved before main": r"""
        write wrap.c '#include <'{stdio,stdlib,string}'.h>' \
          '__attribute__((constructor)) void begin(void) { setenv("OWN", "1", 1); }' \
          'int main(int count, char** words, char** v) {' \
          '  for (; *v; ++v) if (!memcmp(*v, "MOOD=", 5)) puts(*v + 5); }'
        gcc wrap.c -o wrap""",
}.items():
    case(
        f"a variable that a wrapper reads through {how} is an input",
        making
        + """
        unit
        for mood in calm cross; do
          equal "$(MOOD=$mood LOGNAME=$mood $kiln ./wrap -c unit.c)" $mood
        done
        """,
        hits=2,
    )

case(
    "TMPDIR is an input of a native wrapper that reads it",
    r"""
    unit
    mkdir one two
    native_wrapper 'puts(getenv("TMPDIR"));'
    for name in one two; do equal "$(TMPDIR=$PWD/$name $kiln ./wrap -c unit.c)" "$PWD/$name"; done
    """,
    hits=2,
)

case(
    "Clang's modules go to the cache in this caller's HOME",
    r"""
    write v.c '#include "m.h"'
    write m.h 'int v;'
    write module.modulemap 'module m { header "m.h" }'
    for home in one two; do
      mkdir one two
      HOME=$PWD/$home $kiln clang -fmodules -fsyntax-only v.c
      equal "$(find one two -name '*.pcm' | cut -d/ -f1)" $home
      rm -r one two
    done
    """,
    compiles=2,
)

case(
    "Clang logs a command once where CC_PRINT_OPTIONS asks for that",
    r"""
    unit
    CC_PRINT_OPTIONS=1 CC_PRINT_OPTIONS_FILE=log $kiln clang -c "$PWD/unit.c"
    equal "$(grep -c cc1 log)" 1
    """,
    hits=1,
)

for how, statement in {"blocks": "", "blocks and handles": "signal(SIGTRAP, _exit);"}.items():
    case(
        f"a native wrapper that {how} SIGTRAP finds it as it left it",
        f"""
        unit
        native_wrapper '{statement} sigset_t all, now; sigfillset(&all);' \\
          'sigprocmask(SIG_BLOCK, &all, 0); getenv("X"); sigprocmask(SIG_UNBLOCK, &all, &now);' \\
          'printf("%d %d", sigismember(&now, SIGTRAP), signal(SIGTRAP, SIG_DFL) == SIG_DFL);'
        $kiln ./wrap -c unit.c
        """,
        hits=1,
    )
