"""Files that a compiler writes beside its output are stored and replayed with it."""

from . import case

case(
    "split debugging information is replayed",
    r"""
    unit
    $kiln gcc -c -g -gsplit-dwarf unit.c
    test -s unit.dwo
    """,
    hits=1,
)

case(
    "a report of stack usage is replayed",
    r"""
    unit
    $kiln gcc -c -fstack-usage unit.c
    grep twice unit.su
    """,
    hits=1,
)

case(
    "replayed coverage notes work with gcov",
    r"""
    program main.c 'puts("hi")'
    $kiln gcc -c --coverage main.c
    gcc --coverage main.o -o main
    ./main
    gcov --stdout main.c | grep '1: .*int main'
    """,
    hits=1,
    varies=["main", "main.o", "main.gc??"],
)

case(
    "an entry for the compilation database is replayed",
    r"""
    unit
    $kiln clang -c -MJ entry.json unit.c
    grep -cF "$PWD" entry.json
    """,
    hits=1,
)

case(
    "the assembler's listing is replayed",
    r"""
    unit
    $kiln gcc -c -pipe -Wa,-al=listing unit.c
    grep -c twice listing
    """,
    hits=1,
)

case(
    "a depfile asked of the preprocessor is replayed",
    r"""
    unit
    $kiln gcc -c -Wp,-MMD,needs.d unit.c
    test -s needs.d
    """,
    hits=1,
)

case(
    "the linker's map and depfile are replayed",
    r"""
    program main.c 'puts("hi")'
    gcc -c main.c
    $kiln gcc main.o -o main -Wl,-Map=main.map -Wl,--dependency-file=main.link.d
    ./main
    grep -F main.o main.map main.link.d
    """,
    hits=1,
)

case(
    "gcc's kept temporary files are replayed",
    r"""
    program main.c 'puts("hi")'
    $kiln gcc -save-temps main.c -o main
    test -s main.i -a -s main.s -a -s main.o
    """,
    hits=1,
)

case(
    "clang's kept temporary files are replayed beside the object",
    r"""
    unit
    mkdir out
    $kiln clang -save-temps=obj -c unit.c -o out/unit.o
    test -s out/unit.bc
    """,
    hits=1,
)

case(
    "gcc's dumps are replayed",
    r"""
    unit
    $kiln gcc -O1 -c -fdump-tree-optimized -fdump-rtl-expand unit.c
    ls unit.c.*.{optimized,expand}
    """,
    hits=1,
)

case(
    "gcc's report of optimizations is added to the last one",
    r"""
    write sum.c 'static int one(void) { return 1; }' 'int two(void) { return one() + one(); }'
    for _ in 1 2; do
      $kiln gcc -O2 -c -fopt-info-inline=report sum.c
      grep -c Inlin report
    done
    """,
    hits=2,
)

case(
    "a list of prototypes is replayed",
    r"""
    unit
    $kiln gcc -c -aux-info prototypes unit.c
    grep twice prototypes
    """,
    hits=1,
)

case(
    "clang's time trace is always of a real run",
    r"""
    unit
    $kiln clang -c -ftime-trace unit.c
    grep -c traceEvents unit.json
    """,
    uncached={"reports on its own run": 1},
    varies=["*.json"],
)

case(
    "clang's serialized diagnostics and optimization record are replayed",
    r"""
    write idle.c 'void idle(void) { int spare; }'
    $kiln clang -O1 -Wall -c --serialize-diagnostics idle.dia -fsave-optimization-record idle.c
    test -s idle.dia -a -s idle.opt.yaml
    """,
    hits=1,
)

case(
    "a depfile that DEPENDENCIES_OUTPUT names is appended to",
    r"""
    unit
    $kiln gcc -c unit.c
    for _ in 1 2; do DEPENDENCIES_OUTPUT=needs.d $kiln gcc -c unit.c; done
    equal "$(grep -c unit.o needs.d)" 2
    """,
    hits=3,
)

case(
    "nvcc's kept files are replayed",
    r"""
    write idle.cu '__global__ void idle() {}'
    mkdir kept
    $kiln nvcc -cubin -arch=sm_90 --keep --keep-dir kept idle.cu
    test -s kept/idle.ptx
    """,
    hits=1,
)

case(
    "outputs that are written in very many small pieces are cached",
    r"""
    unit
    native_wrapper 'int a = creat("a", 0666), b = creat("b", 0666);' \
      'for (int i = 0; i < 20000; ++i) write(a, "a", 1), write(b, "b", 1);' 'close(a), close(b);'
    $kiln ./wrap -c unit.c
    """,
    hits=1,
)
