"""What is already at an output's path fares as it does with the bare compiler."""

import os

from . import case

case(
    "an output that is a symbolic link is followed or replaced as each tool does",
    r"""
    unit
    for command in 'gcc -c' 'gcc -S' 'clang -c'; do
      output=${command// /}
      $kiln $command unit.c -o $output
      write $output.target 'the last build'
      ln -sf $output.target $output
      $kiln $command unit.c -o $output
    done
    """,
    hits=5,
    uncached={"has an unusual output": 1},
)

case(
    "an output that is a dangling link is followed or replaced as each tool does",
    r"""
    unit
    for command in 'gcc -c' 'gcc -S' 'clang -c'; do
      output=${command// /}
      ln -s $output.target $output
      $kiln $command unit.c -o $output
    done
    """,
    hits=1,
    uncached={"has an unusual output": 2},
)

case(
    "an output's other hard link changes or stays as with each tool",
    r"""
    unit
    for command in 'gcc -c' 'gcc -S' 'clang -c'; do
      output=${command// /}
      $kiln $command unit.c -o $output
      write $output 'the last build'
      ln $output $output.twin
      $kiln $command unit.c -o $output
    done
    """,
    hits=6,
)

case(
    "a read-only output is replaced or refused as each tool does",
    r"""
    unit
    for compiler in gcc clang; do
      $kiln $compiler -c unit.c -o $compiler.o
      write $compiler.o 'the last build'
      chmod 444 $compiler.o
      $kiln $compiler -c unit.c -o $compiler.o || echo $compiler refuses
    done
    """,
    **({"hits": 4} if os.geteuid() == 0 else {"hits": 3, "compiles": 1}),
)

case(
    "an old output's mode is kept or reset as each tool does",
    r"""
    unit
    for command in 'gcc -c' 'gcc -S' 'gcc -shared'; do
      output=${command// /}
      $kiln $command unit.c -o $output
      chmod 710 $output
      $kiln $command unit.c -o $output
    done
    """,
    hits=6,
)

case(
    "a longer old output leaves no tail and the new one is newer than its source",
    r"""
    unit
    seq 9000 | tee unit.o >unit.d
    touch -d @1000 unit.o unit.d
    $kiln gcc -MD -c unit.c
    test ! unit.o -ot unit.c -a ! unit.d -ot unit.c
    """,
    hits=1,
)

case(
    "a compile whose output another overwrites meanwhile stores nothing wrong",
    r"""
    write first.c 'int first;'
    write second.c 'int second;'
    # It prints more than pipes hold, and so stays open until its output is read.
    wrapper 'gcc "$@" && seq 100000'
    $kiln ./wrap -S first.c -o shared.s | {
      read -r
      $kiln gcc -S second.c -o shared.s
      tail -n 1
    }
    rm shared.s
    $kiln ./wrap -S first.c -o shared.s | tail -n 1
    grep -c first shared.s
    $kiln gcc -S second.c -o shared.s
    grep -c second shared.s
    """,
    hits=4,
)

case(
    "compiles that race for one output store nothing wrong",
    r"""
    names=(first second third)
    for name in "${names[@]}"; do write $name.c "int $name;"; done
    for level in 0 1; do
      for name in "${names[@]}"; do $kiln clang -O$level -c $name.c -o shared.o & done
      wait
      for name in "${names[@]}"; do
        rm shared.o
        $kiln clang -O$level -c $name.c -o shared.o
        equal "$(nm -j shared.o)" $name
      done
    done
    """,
    hits=12,
)

case(
    "a failure that empties an output and removes it empties its other hard link too",
    r"""
    write broken.c '#include <no_such_header.h>'
    for _ in 1 2; do
      write broken.i 'the last build'
      ln -f broken.i twin
      fails $kiln gcc -E broken.c -o broken.i
      fails grep -q 'the last build' twin
    done
    """,
    uncached={"has an unusual output": 2},
)
