"""A wrapper gets the caller's own arguments, and a hit repeats what it did to files."""

from . import case

case(
    "a wrapper is given the output's real name",
    r"""
    unit
    wrapper 'gcc "$@" || exit' 'shift $(($# - 1))' 'test -s "$1" && echo "wrote $1"'
    equal "$($kiln ./wrap -c unit.c -o unit.o)" 'wrote unit.o'
    """,
    hits=1,
)

case(
    "a wrapper can compile its output's name in",
    r"""
    write tag.c 'char tag[] = TAG;'
    wrapper 'exec gcc -DTAG="\"$4\"" "$@"'
    for output in first.o second.o; do
      $kiln ./wrap -c tag.c -o $output
      grep -cF $output $output
    done
    """,
    hits=2,
)

case(
    "a wrapper's file tests are right while its children come and go",
    r"""
    write present ''
    unit
    wrapper 'lost=0' 'for round in $(seq 30); do' '  /bin/true &' \
      '  for try in 0 1 2 3 4 5 6 7 8 9; do test -f present || lost=$((lost + 1)); done' \
      'done' 'wait' 'echo $lost' 'exec gcc "$@"'
    for n in {1..6}; do equal "$($kiln ./wrap -DTRY=$n -S unit.c)" 0; done
    """,
    hits=6,
)

case(
    "a wrapper's log grows by one line for each call",
    r"""
    unit
    wrapper 'echo "$*" >>calls.log' 'exec gcc "$@"'
    $kiln ./wrap -c unit.c
    echo "the caller's line, in the $run run" >>calls.log
    $kiln ./wrap -c unit.c
    $kiln ./wrap -O1 -c unit.c
    equal "$(sed -n 2p calls.log)" "the caller's line, in the $run run"
    sed -i 2d calls.log
    """,
    hits=3,
)

case(
    "two compiles that append to one log at once each keep only their own lines",
    r"""
    unit
    # It prints more than pipes hold, and so stays open until its output is read.
    wrapper 'echo "$1 began" >>log' 'seq 100000' 'echo "$1 ended" >>log' 'exec gcc "$@"'
    $kiln ./wrap -O1 -c unit.c -o one.o | {
      read -r
      $kiln ./wrap -O2 -c unit.c -o two.o | tail -n 1
      tail -n 1
    }
    sort log
    rm log one.o two.o
    $kiln ./wrap -O1 -c unit.c -o one.o | tail -n 1
    $kiln ./wrap -O2 -c unit.c -o two.o | tail -n 1
    """,
    hits=4,
)

case(
    "a counter that a wrapper reads and rewrites goes up each time",
    r"""
    write v.c 'int build = BUILD;'
    write count 0
    wrapper 'read n <count' 'echo $((n + 1)) >count' 'exec gcc -DBUILD=$n "$@"'
    for _ in 1 2 3; do $kiln ./wrap -c v.c; done
    equal "$(<count)" 3
    """,
    hits=3,
)

case(
    "a hit repeats a wrapper's renames",
    r"""
    unit
    write unit.o 'the last build'
    wrapper 'gcc "$@" -o next.o && mv unit.o unit.o.old && mv next.o unit.o'
    $kiln ./wrap -c unit.c
    """,
    hits=1,
)

case(
    "a file that a wrapper renames keeps the contents that it has now",
    r"""
    unit
    wrapper 'mv unit.o unit.o.old' 'exec gcc "$@"'
    for old in first second; do
      write unit.o $old
      $kiln ./wrap -c unit.c
      equal "$(<unit.o.old)" $old
    done
    """,
    hits=2,
)

case(
    "a hit repeats a wrapper's removal of files, but a directory's is not cached",
    r"""
    unit
    wrapper 'rm -rf stale.txt stale' 'exec gcc "$@"'
    $kiln ./wrap -c unit.c
    write stale.txt old
    write stale/inner/file old
    $kiln ./wrap -c unit.c
    test ! -e stale.txt -a ! -e stale
    """,
    hits=1,
    uncached={"has an unusual output": 1},
)

case(
    "a hit repeats a wrapper's symbolic link, and one that makes a hard link runs once",
    r"""
    unit
    wrapper 'gcc "$@" && ln -s libunit.so.1 libunit.so'
    $kiln ./wrap -shared -fPIC unit.c -o libunit.so.1
    wrapper 'gcc "$@" && ln libunit.so.1 backup.so'
    $kiln ./wrap -shared -fPIC unit.c -o libunit.so.1
    """,
    hits=1,
    uncached={"has an unusual output": 1},
)

case(
    "a hit repeats a wrapper's directories and modes",
    r"""
    unit
    wrapper 'mkdir -p out/objects out/empty && chmod 700 out/empty' \
      'gcc "$@" -o out/objects/unit.o && chmod 440 out/objects/unit.o && chmod 600 unit.c'
    $kiln ./wrap -c unit.c
    """,
    hits=1,
)

case(
    "a wrapper that renames a directory runs once",
    r"""
    unit
    wrapper 'mkdir partial && gcc "$@" -o partial/unit.o && mv partial finished'
    $kiln ./wrap -c unit.c
    """,
    uncached={"has an unusual output": 1},
)

case(
    "a wrapper that lists a directory sees a new file there",
    r"""
    write flags/-DA ''
    unit
    wrapper 'ls flags' 'exec gcc "$@"'
    $kiln ./wrap -c unit.c
    write flags/-DB ''
    $kiln ./wrap -c unit.c | grep -e -DB
    """,
    hits=2,
)

case(
    "a compiled wrapper with a compiler's name is not taken for one",
    r"""
    unit
    native_wrapper 'long time(long*);' 'printf("%d", time(0) > 0);'
    mkdir tools && mv wrap tools/cc
    $kiln tools/cc -c unit.c
    """,
    uncached={"reads the clock": 1},
)

case(
    "a wrapper's copy has the mode that its source has now",
    r"""
    unit
    wrapper 'cp unit.c copy' 'exec gcc "$@"'
    for mode in 644 600; do
      rm -f copy && chmod $mode unit.c
      $kiln ./wrap -c unit.c
      equal "$(stat -c %a copy)" $mode
    done
    """,
    hits=2,
)

case(
    "array indices, awk and tcc do not make a job's variables count",
    r"""
    unit
    executable wrap /bin/bash 'words=("$@")' 'echo "${!words[@]}" | awk "{ print NF }"' \
      'exec tcc "$@"'
    SLURM_JOB_ID=$run $kiln ./wrap -c unit.c
    """,
    hits=1,
)

case(
    "a wrapper answers a signal to its launcher or its group once, and is not cached",
    r"""
    unit
    wrapper 'trap "echo cleaning; rm part; exit 3" TERM' ': >part' 'while :; do sleep 0.05; done'
    set -m
    for sign in '' -; do
      $kiln ./wrap -c unit.c 2>messages &
      until [[ -e part ]]; do sleep 0.02; done
      kill -TERM -- "$sign$!"
      fails wait $! 2>messages
      test ! -e part
    done
    rm messages
    """,
    compiles=2,
)

case(
    "a file that is read through a wrapper's own symlink is an input",
    r"""
    write v.c '#include "config.h"' 'int v = VALUE;'
    wrapper 'ln -s linux.h config.h' 'gcc "$@"' 'rm config.h'
    for value in 1 2; do
      write linux.h "#define VALUE $value"
      $kiln ./wrap -S v.c
      grep "long.$value" v.s
    done
    """,
    hits=2,
)

case(
    "a wrapper's mktemp hides no look-up in a directory whose name begins alike",
    r"""
    mkdir -p t/tmpabcd/first
    export TMPDIR=$PWD/t
    write second/v.h '#define VALUE 1'
    write v.c '#include <v.h>' 'int v = VALUE;'
    wrapper 'rm "$(mktemp)"' 'exec gcc "$@"'
    for value in 1 2; do
      $kiln ./wrap -I"$TMPDIR/tmpabcd/first" -Isecond -S v.c
      grep "long.$value" v.s
      write t/tmpabcd/first/v.h '#define VALUE 2'
    done
    """,
    hits=2,
)

case(
    "a wrapper that gives its output an extended attribute is not cached",
    r"""
    unit
    executable wrap /usr/bin/python3 'import os' 'open("out", "w").close()' \
      'os.setxattr("out", "user.signed", b"yes")'
    $kiln ./wrap -c unit.c
    python3 -c 'import os; print(os.listxattr("out"))'
    """,
    uncached={"has an unusual output": 1},
)

case(
    "a wrapper that gives its output another group is not cached",
    r"""
    unit
    wrapper 'gcc "$@" && chgrp 5 unit.o'
    $kiln ./wrap -c unit.c
    stat -c %g unit.o
    """,
    uncached={"has an unusual output": 1},
)

case(
    "the time of a file that a wrapper archives is an input",
    r"""
    unit
    for way in '' '<'; do
      wrapper "gzip -c $way unit.c >unit.gz"
      for day in 1 2; do
        touch -d 2001-01-0$day unit.c
        $kiln ./wrap -c unit.c
        mv unit.gz "$day${#way}.gz"
      done
    done
    """,
    hits=4,
)

case(
    "a native wrapper that asks for the host's name misses on another host",
    r"""
    unit
    native_wrapper 'char name[99]; gethostname(name, 99); puts(name);'
    $kiln ./wrap -c unit.c
    equal "$(unshare -u sh -c "hostname other; $kiln ./wrap -c unit.c")" other
    """,
    hits=2,
)
