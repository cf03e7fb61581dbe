"""A result serves another directory unless the directory reaches its code or data."""

from . import case

case(
    "a tree with an absolute include directory hits elsewhere",
    r"""
    enter_new_directory
    write include/size.h 'enum { size = 4 };'
    write table.c '#include "size.h"' 'int table[size];'
    like_bare table.o gcc -O2 "-I$PWD/include" -c table.c
    """,
    hits=1,
)

case(
    "a tree whose prefix map hides it hits elsewhere byte for byte",
    r"""
    enter_new_directory
    write where.c 'char where[] = __FILE__;'
    like_bare where.o gcc -g "-ffile-prefix-map=$PWD=." -c "$PWD/where.c"
    """,
    hits=1,
)

case(
    "separate prefix maps for macros and debugging hit elsewhere byte for byte",
    r"""
    enter_new_directory
    write where.c 'char where[] = __FILE__;'
    like_bare where.o clang -g "-fmacro-prefix-map=$PWD=/src" "-fdebug-prefix-map=$PWD=/debug" \
      -c "$PWD/where.c"
    """,
    hits=1,
)

case(
    "absolute paths hit elsewhere with the new ones in warnings",
    r"""
    enter_new_directory
    write src/idle.c 'void idle(void) { int spare; }'
    for compiler in gcc clang; do
      like_bare idle.o $compiler -Wall -c "$PWD/src/idle.c" -o "$PWD/idle.o"
      grep -cF "$PWD/src/idle.c:1" messages
    done
    """,
    hits=2,
)

case(
    "absolute paths hit elsewhere with the new ones in the depfile",
    r"""
    enter_new_directory
    write include/size.h 'enum { size = 4 };'
    write src/table.c '#include <stddef.h>' '#include "size.h"' 'size_t table[size];'
    for compiler in gcc clang; do
      like_bare 'table.o table.d' $compiler -MD -MP "-I$PWD/include" -c "$PWD/src/table.c" \
        -o "$PWD/table.o"
    done
    """,
    hits=2,
)

case(
    "gcc's debugging information hits elsewhere and names the new source",
    r"""
    enter_new_directory
    unit src/unit.c
    for source in src/unit.c "$PWD/src/unit.c"; do
      like_bare_but_for_debugging unit.o gcc -g -O1 -c "$source"
      gcc -shared unit.o -o unit.so
      gdb_shows unit.so twice src/unit.c
    done
    """,
    hits=2,
)

case(
    "clang's debugging information hits elsewhere and names the new source",
    r"""
    enter_new_directory
    unit src/unit.c
    for source in src/unit.c "$PWD/src/unit.c"; do
      like_bare_but_for_debugging unit.o clang -g -O1 -c "$source"
      gcc -shared unit.o -o unit.so
      gdb_shows unit.so twice src/unit.c
    done
    """,
    hits=2,
)

case(
    "a library built in one step with debugging information hits elsewhere",
    r"""
    enter_new_directory
    unit
    for compiler in gcc clang; do
      like_bare_but_for_debugging unit.so $compiler -g -shared -fPIC "$PWD/unit.c" -o "$PWD/unit.so"
      gdb_shows unit.so twice unit.c
    done
    """,
    hits=2,
)

case(
    "a probe with a random output name as CMake makes hits elsewhere",
    r"""
    enter_new_directory
    probe=cmTC_$(cksum <<<$run | cut -c 1-5)
    object=CMakeFiles/$probe.dir/src.c.o
    program src.c 'puts("hi")'
    mkdir -p "${object%/*}"
    like_bare $object gcc -DHAVE_PUTS -o $object -c "$PWD/src.c"
    like_bare $probe gcc $object -o $probe
    """,
    hits=2,
)

case(
    "a relative __FILE__ hits elsewhere",
    r"""
    enter_new_directory
    write src/where.c 'char where[] = __FILE__;'
    like_bare where.o gcc -c src/where.c
    """,
    hits=1,
)

case(
    "an absolute __FILE__ misses elsewhere",
    r"""
    enter_new_directory
    write where.c 'char where[] = __FILE__;'
    for compiler in gcc clang; do like_bare where.o $compiler -c "$PWD/where.c"; done
    """,
    compiles=2,
)

case(
    "the mere length of an absolute __FILE__ misses elsewhere",
    r"""
    enter_new_directory
    write length.c 'int length = sizeof __FILE__;'
    like_bare length.o gcc -O2 -c "$PWD/length.c"
    """,
    compiles=1,
)

case(
    "an absolute __builtin_FILE misses elsewhere",
    r"""
    enter_new_directory
    write where.c 'int letter(void) { return __builtin_strlen(__builtin_FILE()); }'
    like_bare where.o gcc -O2 -c "$PWD/where.c"
    """,
    compiles=1,
)

case(
    "an rpath that names the directory misses elsewhere",
    r"""
    enter_new_directory
    unit
    like_bare unit.so gcc -shared -fPIC unit.c "-Wl,-rpath,$PWD/lib" -o unit.so
    """,
    compiles=1,
)

case(
    "an absolute include of the first tree still reads that tree from elsewhere",
    r"""
    # Both trees have the same text. Only the first one's header is read, and only that changes.
    for tree in first second; do
      write $tree/value.h 'int value = 1;'
      write $tree/user.c "#include \"$PWD/first/value.h\""
    done
    (cd first && $kiln gcc -MD -S "$PWD/user.c")
    write first/value.h 'int value = 2;'
    (cd second && $kiln gcc -MD -S "$PWD/user.c" && grep 'long.2' user.s)
    enter_new_directory
    write value.h 'int value = 3;'
    write user.c "#include \"$PWD/value.h\""
    like_bare 'user.s user.d' gcc -MD -S user.c
    """,
    hits=2,
    compiles=1,
)

case(
    "exact paths make debugging information miss elsewhere",
    r"""
    enter_new_directory
    unit
    KILN_PATHS=exact like_bare unit.o gcc -g -c unit.c
    """,
    compiles=1,
)

case(
    "objects with debugging information and their link all hit elsewhere",
    r"""
    enter_new_directory
    unit src/unit.c
    $kiln gcc -g -fPIC -c src/unit.c -o ./unit.o
    like_bare_but_for_debugging unit.so gcc -g -shared ./unit.o -o unit.so
    gdb_shows unit.so twice src/unit.c
    """,
    hits=2,
)

case(
    "a link of an object from another tree keeps that tree in its debugging information",
    r"""
    unit first/unit.c
    (cd first && $kiln gcc -g -fPIC -c unit.c && $kiln gcc -shared unit.o -o unit.so)
    mkdir second && cp first/unit.o second
    (cd second && $kiln gcc -shared unit.o -o unit.so)
    gdb_shows second/unit.so twice first/unit.c
    """,
    hits=3,
)

case(
    "compressed debugging information misses elsewhere, though no option asks for it",
    r"""
    write tools/as '#!/bin/sh' 'exec /usr/bin/as --compress-debug-sections "$@"'
    chmod +x tools/as
    tools=$PWD/tools
    enter_new_directory
    unit
    PATH=$tools:$PATH like_bare unit.o gcc -g -c unit.c
    """,
    compiles=1,
)

case(
    "a build directory beside its sources hits in another tree",
    r"""
    enter_new_directory
    write include/size.h 'enum { size = 4 };'
    write src/table.c '#include "size.h"' 'int table[size];'
    write src/sizes.f90 'module sizes' 'integer :: width = 6' 'end module'
    mkdir build && cd build
    like_bare_but_for_debugging table.o gcc -g -I.. -I../include -c ../src/table.c
    $kiln gfortran -g -I.. -c ../src/sizes.f90
    gfortran -shared sizes.o -o sizes.so
    readelf --debug-dump=info sizes.so | grep -cF "$PWD"
    """,
    hits=2,
)

case(
    "Cython's comment and its unused __FILE__ cost no hit, but any other use does",
    r"""
    enter_new_directory
    generate() {
      write $1 '/* Generated by Cython 3.1.0 */' '' '/* BEGIN: Cython Metadata' "$PWD/m.pyx" \
        'END: Cython Metadata */' 'static const char * const __pyx_cfilenm = __FILE__;' "$2"
      like_bare_but_for_debugging m.o gcc -g -O2 -c "$PWD/$1" -o m.o
    }
    generate unused.c 'int line = __LINE__;'
    generate used.c 'const char* name(void) { return __pyx_cfilenm; }'
    generate measured.c 'int size = sizeof __FILE__;'
    """,
    hits=1,
    compiles=2,
)

case(
    "a tree that includes from another by a macro is not served to a third",
    r"""
    for tree in first second; do
      write $tree/inc/value.h 'int value = 1;'
      write $tree/src/user.c "#define ROOT $PWD/first" '#define QUOTE(x) #x' \
        '#define TEXT(x) QUOTE(x)' '#include TEXT(ROOT/inc/value.h)'
    done
    $kiln gcc -S "-I$PWD/first/inc" "$PWD/first/src/user.c"
    write first/inc/value.h 'int value = 2;'
    $kiln gcc -S "-I$PWD/second/inc" "$PWD/second/src/user.c"
    grep 'long.2' user.s
    """,
    hits=2,
)

case(
    "a list of dependencies hits elsewhere unless it has the directory",
    r"""
    enter_new_directory
    write include/size.h 'enum { size = 4 };'
    write table.c '#include "size.h"'
    like_bare '' gcc -Iinclude -MM -c table.c
    like_bare '' gcc "-I$PWD/include" -M table.c
    """,
    hits=1,
    compiles=1,
)

case(
    "a module that Pythran generates hits under another random name",
    r"""
    enter_new_directory
    source=$PWD/tmp${run}_a1b.cpp
    unit "$source"
    $kiln g++ -g -DENABLE_PYTHON_MODULE -fPIC -c "$source" -o "${source%.cpp}.o"
    $kiln g++ -shared "${source%.cpp}.o" -o module.cpython-312.so
    nm -jD module.cpython-312.so
    """,
    hits=2,
)

case(
    "Fortran with an absolute path hits in another directory, unless its code may have the path",
    r"""
    enter_new_directory
    write quiet.f90 'end program'
    write loud.f90 'print *, 1' 'end program'
    write length.F90 'integer :: n = len( &' '__FILE__)' 'call exit(n)' 'end program'
    cp length.F90 length.fpp
    for source in quiet.f90 loud.f90 length.F90 length.fpp; do
      like_bare program gfortran -ffree-form "$PWD/$source" -o program
    done
    """,
    hits=1,
    compiles=3,
)

case(
    "a linker's map has the sizes of this directory's objects",
    r"""
    enter_new_directory
    unit
    $kiln gcc -g -fPIC -c unit.c
    like_bare unit.map gcc -shared unit.o -Wl,-Map=unit.map -o unit.so
    """,
    hits=1,
    compiles=1,
)

case(
    "a response file with the directory in it, and nvcc as CMake runs it, hit elsewhere",
    r"""
    enter_new_directory
    unit src/unit.c
    write words "-I$PWD/src -c $PWD/src/unit.c"
    like_bare unit.o gcc @words
    write src/idle.cu '__global__ void idle() {}'
    like_bare 'idle.ptx idle.d' nvcc -forward-unknown-to-host-compiler \
      -MD -MT idle.ptx -MF idle.d -x cu -ptx "$PWD/src/idle.cu" -o idle.ptx
    """,
    hits=2,
)

case(
    "rules for make beside preprocessed text are broken as this directory needs",
    r"""
    enter_new_directory
    unit src/a_name_that_fills_the_line.c
    source=$PWD/src/a_name_that_fills_the_line.c
    DEPENDENCIES_OUTPUT=unit.d like_bare 'unit.d unit.i' gcc -E "$source" -o unit.i
    like_bare unit.o gcc -MD -MF - -c "$source" -o unit.o
    """,
    compiles=2,
)

case(
    "an option of clang's that begins like -o is not taken for an output",
    r"""
    enter_new_directory
    unit
    like_bare unit.o clang -objcmt-allowlist-dir-path=. -w -c unit.c -o unit.o
    """,
    compiles=1,
)

case(
    "the users of CMake's precompiled header hit when its headers lie behind a link",
    r"""
    write source/part/a.h '#include "part/b.h"'
    write source/part/b.h 'enum { value = 5 };'
    write source/user.c 'int v = value;'
    enter_new_directory
    mkdir links generated
    ln -s "$top/source/part" links/part
    write pch/all.h '#pragma GCC system_header' '#include <part/a.h>'
    options=(-I"$PWD/links" -isystem "$PWD/generated")
    write pch/empty.c
    $kiln gcc "${options[@]}" -xc-header -include "$PWD/pch/all.h" -o pch/all.h.gch pch/empty.c
    like_bare user.o gcc "${options[@]}" -include "$PWD/pch/all.h" -c "$top/source/user.c" -o user.o
    """,
    hits=1,
    compiles=1,
)

case(
    "a Fortran program has its own source's path, also where that follows another string",
    r"""
    for name in aa bb; do
      write $name/k.f90 'call greet("hello")' 'read *, i' 'end' 'subroutine greet(s)' \
        'character(*) s' 'end'
      $kiln gfortran $name/k.f90 -o k
      grep -cF $name/k.f90 k
    done
    """,
    hits=2,
)

case(
    "with Clang and a prefix map, assert costs no hit in another directory",
    r"""
    enter_new_directory
    write k.c '#include <assert.h>' 'void check(int n) { assert(n); }'
    like_bare k.o clang -ffile-prefix-map="$PWD"=. -c "$PWD/k.c" -o k.o
    """,
    hits=1,
)

case(
    "the map of Pythran's link names the real object",
    r"""
    unit
    gcc -fPIC -c unit.c -o tmpabcd1234.o
    $kiln gcc -shared "$PWD/tmpabcd1234.o" -Wl,-Map=map -o module.cpython-312.so
    """,
    hits=1,
)
