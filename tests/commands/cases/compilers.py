"""Any compiler is cached, by any name and in any mode."""

from . import case

case(
    "tcc is cached with its depfile",
    r"""
    write size.h 'enum { size = 4 };'
    write table.c '#include "size.h"' 'int table[size];'
    $kiln tcc -MD -c table.c -o table.o
    grep -F size.h table.d
    """,
    hits=1,
)

case(
    "clang is cached in its cl and cpp modes",
    r"""
    unit
    $kiln clang --driver-mode=cl -c unit.c
    $kiln clang --driver-mode=cpp -P unit.c
    """,
    hits=2,
    varies=["unit.obj"],
)

case(
    "an output gets the default name of its target",
    r"""
    unit
    $kiln clang --target=x86_64-pc-windows-msvc -nostdlib -fuse-ld=lld \
      -Wl,-subsystem:console -Wl,-entry:twice unit.c
    test -s a.exe
    """,
    hits=1,
    varies=["a.exe"],
)

case(
    "sources that are not preprocessed get no depfile",
    r"""
    write bytes.s '.long 7'
    unit ready.i
    for source in bytes.s ready.i; do $kiln gcc -MD -c $source; done
    test ! -e bytes.d -a ! -e ready.d
    """,
    hits=2,
)

case(
    "nvcc takes its output's name from an options file",
    r"""
    write idle.cu '__global__ void idle() {}'
    write idle.options '-arch=sm_90' '-o chosen.cubin'
    $kiln nvcc --options-file idle.options -cubin idle.cu
    test -s chosen.cubin
    """,
    hits=1,
)

case(
    "gfortran is cached by its bare name",
    r"""
    write hello.f90 "print '(a)', 'hi'" 'end'
    $kiln gfortran hello.f90 -o hello
    equal "$(./hello)" hi
    """,
    hits=1,
)

case(
    "cpp is cached and notices a changed header",
    r"""
    write text.in '#include "word.h"' 'WORD'
    for word in one two; do
      write word.h "#define WORD $word"
      equal "$($kiln cpp -P text.in)" $word
    done
    """,
    hits=2,
)

case(
    "as is cached and notices a changed included file",
    r"""
    write blob.s '.incbin "blob.raw"'
    for word in first second; do
      write blob.raw $word
      $kiln as blob.s -o blob.o
      grep -c $word blob.o
    done
    """,
    hits=2,
)

case(
    "ptxas is cached by its bare name",
    r"""
    write idle.ptx '.version 8.0' '.target sm_90' '.address_size 64' '.entry idle() { ret; }'
    $kiln ptxas -arch=sm_90 idle.ptx -o idle.cubin
    """,
    hits=1,
)

case(
    "several sources in one call are cached",
    r"""
    unit first.c
    write second.c 'int second = 2;'
    $kiln gcc -c first.c second.c
    """,
    hits=1,
)

case(
    "a response file inside another is an input",
    r"""
    write v.c 'int v = VALUE;'
    write outer.rsp '-S @inner.rsp v.c'
    for value in 3 4; do
      write inner.rsp -DVALUE=$value
      $kiln gcc @outer.rsp
      grep "long.$value" v.s
    done
    """,
    hits=2,
)

case(
    "preprocessing to standard output is cached",
    r"""
    write all.c '#include <stdlib.h>'
    $kiln gcc -E -P all.c
    """,
    hits=1,
)

case(
    "listing dependencies is cached and notices a header that shadows another",
    r"""
    write late/v.h ''
    write v.c '#include <v.h>'
    $kiln gcc -Iearly -Ilate -M v.c | grep -F late/v.h
    write early/v.h ''
    $kiln gcc -Iearly -Ilate -M v.c | grep -F early/v.h
    """,
    hits=2,
)

case(
    "assembly on standard output is cached",
    r"""
    unit
    $kiln clang -S unit.c -o -
    """,
    hits=1,
)

case(
    "checking only the syntax is cached with its warnings",
    r"""
    write idle.c 'void idle(void) { int spare; }'
    $kiln gcc -Wall -fsyntax-only idle.c
    """,
    hits=1,
)

case(
    "source from a pipe is cached by its text",
    r"""
    for name in first second; do
      echo "int $name;" | $kiln gcc -x c -c - -o piped.o
      nm piped.o | grep $name
    done
    """,
    hits=2,
)

case(
    "source from a file on standard input is read from its offset to its end",
    r"""
    write both.c 'int first;' 'int second;'
    { $kiln gcc -x c -c - -o whole.o && equal "$(cat)" ''; } <both.c
    { read -r && $kiln gcc -x c -c - -o whole.o; } <both.c
    equal "$(nm -j whole.o)" second
    """,
    hits=1,
    uncached={"reads standard input": 1},
)

case(
    "a command that does not read standard input leaves it for the next",
    r"""
    unit
    echo unread | { $kiln gcc -c unit.c && equal "$(cat)" unread; }
    """,
    hits=1,
)

case(
    "an LTO object is cached and links",
    r"""
    program main.c 'puts("hi")'
    $kiln gcc -c -flto main.c
    gcc -flto main.o -o main
    ./main
    """,
    hits=1,
    varies=["main.o"],
)
