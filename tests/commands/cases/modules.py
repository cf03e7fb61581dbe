"""Precompiled headers, modules and profiles: what one compile writes and another reads."""

from . import case

case(
    "gcc's precompiled header and its user are cached",
    r"""
    write common.hpp '#include <utility>'
    write user.cpp 'std::pair<int, int> both;'
    $kiln g++ -x c++-header common.hpp -o common.hpp.gch
    $kiln g++ -include common.hpp -Winvalid-pch -H -c user.cpp 2>&1 | grep '^! .*gch'
    """,
    hits=2,
    varies=["common.hpp.gch"],
)

case(
    "clang's precompiled header and its user are cached",
    r"""
    write user.c 'int v = value;'
    for value in 5 66; do
      write common.h "enum { value = $value };"
      touch -d @1000000000 common.h  # Clang records it.
      $kiln clang -x c-header common.h -o common.pch
      $kiln clang -include-pch common.pch -S user.c
      grep "long.$value" user.s
    done
    """,
    hits=4,
)

case(
    "clang's precompiled header stays usable after its header is touched",
    r"""
    write common.h 'enum { value = 5 };'
    write user.c 'int v = value;'
    touch -d "@$((36#$run))" common.h
    $kiln clang -x c-header common.h -o common.pch
    clang -include-pch common.pch -c user.c
    """,
    compiles=1,
    varies=["common.pch"],
)

case(
    "the module options that CMake passes for plain C++ are cached",
    r"""
    unit unit.cpp
    $kiln g++ -std=c++20 -fmodules-ts -MD -MT unit.o -MF unit.o.d -o unit.o -c unit.cpp
    """,
    hits=1,
)

case(
    "gcc's C++ module and its user are cached",
    r"""
    write answer.cpp 'export module answer;' 'export int answer() { return 42; }'
    write main.cpp 'import answer;' 'int main() { return answer() != 42; }'
    for source in answer.cpp main.cpp; do $kiln g++ -std=c++20 -fmodules-ts -c $source; done
    gcc main.o answer.o -o main
    ./main
    """,
    hits=2,
    varies=["gcm.cache/*.gcm"],
)

case(
    "clang's C++ module and its user are cached",
    r"""
    write answer.cppm 'export module answer;' 'export int answer() { return 42; }'
    write main.cpp 'import answer;' 'int main() { return answer() != 42; }'
    touch -d @1000000000 answer.cppm  # Clang records it.
    $kiln clang++ -std=c++20 --precompile answer.cppm -o answer.pcm
    $kiln clang++ -std=c++20 -c answer.pcm
    $kiln clang++ -std=c++20 -fprebuilt-module-path=. -c main.cpp
    gcc main.o answer.o -o main
    ./main
    """,
    hits=3,
)

case(
    "a Fortran module and its user are cached",
    r"""
    write sizes.f90 'module sizes' 'integer :: width = 6' 'end module'
    write main.f90 'use sizes' "print '(i0)', width" 'end'
    $kiln "$(command -v gfortran)" -c sizes.f90
    $kiln "$(command -v gfortran)" main.f90 sizes.o -o main
    equal "$(./main)" 6
    """,
    hits=2,
)

case(
    "a Fortran module is left alone when equal and replaced when not",
    r"""
    sizes() { write sizes.f90 'module sizes' "integer, parameter :: width = $1" 'end module'; }
    build() { $kiln gfortran -c sizes.f90 && stat -c %Y sizes.mod; }
    sizes 6
    test "$(build)" -gt 1000
    touch -d @1000 sizes.mod
    equal "$(build)" 1000
    sizes 7
    test "$(build)" -gt 1000
    touch -d @1000 sizes.mod
    sizes 6
    test "$(build)" -gt 1000
    """,
    hits=4,
)

case(
    "a profile is found by the output's name when a specs file asks for it",
    r"""
    program main.c 'puts("hi")'
    gcc -O2 -frandom-seed=1 -fprofile-generate -c main.c
    gcc -fprofile-generate main.o -o main
    ./main
    write use.specs '*cc1:' '+ -fbranch-probabilities'
    $kiln gcc -O2 -Werror=missing-profile -specs=use.specs -c main.c -o main.o
    """,
    hits=1,
)

case(
    "a profile is an input of the compile that uses it",
    r"""
    write main.c 'int puts(const char*);' \
      'int main(int n, char** v) { while (--n) puts(v[n]); return 0; }'
    $kiln gcc -O2 -frandom-seed=1 -fprofile-generate -c main.c
    gcc -fprofile-generate main.o -o main
    for count in 0 500; do
      ./main $(seq $count) | wc -l
      $kiln gcc -O2 -fprofile-use -Werror=missing-profile -c main.c
      cp main.o after-$count.o
    done
    fails cmp -s after-0.o after-500.o
    """,
    hits=3,
)

case(
    "Clang's precompiled header with no timestamps hits after its source is touched",
    r"""
    write common.h '#define VALUE 3'
    touch -d "@$((36#$run))" common.h
    $kiln clang -Xclang -fno-pch-timestamp -xc-header common.h -o common.pch
    """,
    hits=1,
)
