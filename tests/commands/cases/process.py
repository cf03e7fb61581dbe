"""The compiler inherits all that it would from its caller, and its output arrives alike."""

from . import case

case(
    "messages on the two streams keep their order",
    r"""
    unit
    wrapper 'for n in 1 3 5 7; do echo $n >&2; echo $((n + 1)); done' 'exec gcc "$@"'
    equal "$($kiln ./wrap -c unit.c 2>&1)" "$(seq 8)"
    """,
    hits=1,
)

case(
    "streams that were joined for one call are apart for the next",
    r"""
    unit
    wrapper 'echo remark >&2' 'echo result' 'exec gcc "$@"'
    $kiln ./wrap -c unit.c >both 2>&1
    $kiln ./wrap -c unit.c >out 2>err
    equal "$(<out), $(<err)" 'result, remark'
    """,
    hits=2,
)

case(
    "outputs take their modes from the caller's umask",
    r"""
    unit
    for mask_and_mode in 077:600 002:664; do
      rm -f unit.o unit.d
      (umask ${mask_and_mode%:*} && $kiln gcc -MD -c unit.c)
      equal "$(stat -c %a unit.o unit.d | uniq)" ${mask_and_mode#*:}
    done
    """,
    hits=2,
)

case(
    "a wrapper sees the caller's umask",
    r"""
    unit
    wrapper umask 'exec gcc "$@"'
    for mask in 0027 0002; do equal "$(umask $mask && $kiln ./wrap -c unit.c)" $mask; done
    """,
    hits=2,
)

case(
    "a wrapper sees the caller's limits",
    r"""
    unit
    wrapper 'ulimit -n' 'exec gcc "$@"'
    for most in 200 300; do equal "$(ulimit -Sn $most && $kiln ./wrap -c unit.c)" $most; done
    """,
    hits=2,
)

case(
    "the compiler is in the caller's process group",
    r"""
    unit
    native_wrapper 'puts(getpgrp() == atoi(getenv("CALLER")) ? "same" : "another");'
    equal "$(CALLER=$$ $kiln ./wrap -c unit.c)" same
    """,
    compiles=1,
)

case(
    "the compiler ignores and blocks only the signals that the caller does",
    r"""
    unit
    native_wrapper 'sigset_t blocked; sigprocmask(SIG_BLOCK, 0, &blocked);' \
      'for (int n = 1; n < 32; ++n) {' '  struct sigaction now; sigaction(n, 0, &now);' \
      '  if (now.sa_handler == SIG_IGN) printf("ignores %d\n", n);' \
      '  if (sigismember(&blocked, n)) printf("blocks %d\n", n);' '}'
    trap '' HUP USR1 CHLD
    $kiln ./wrap -c unit.c >seen
    grep -x 'ignores 1' seen
    """,
    hits=1,
)

case(
    "the compiler has the caller's descriptors and no others",
    r"""
    unit
    native_wrapper 'for (int n = 3; n < 1024; ++n)' \
      'if (fcntl(n, F_GETFD) >= 0) dprintf(7, "%d ", n);'
    $kiln ./wrap -c unit.c 7>seen 40<unit.c
    equal "$(<seen)" '7 40 '
    """,
    uncached={"uses an inherited descriptor": 1},
)

case(
    "output arrives before the compiler ends",
    r"""
    unit
    mkfifo answers
    exec 5<>answers
    wrapper 'echo question' 'read answer <&5' 'echo "$answer"' 'exec gcc "$@"'
    $kiln ./wrap -c unit.c | {
      if read -r -t 10; then echo 'in time'; else echo 'too late'; fi >&5
      equal "$(tail -n 1)" 'in time'
    }
    """,
    uncached={"uses an inherited descriptor": 1},
)

case(
    "diagnostics have colour on a terminal and none in a file",
    r"""
    write idle.c 'void idle(void) { int spare; }'
    export TERM=xterm
    script -qec "$kiln gcc -Wall -c idle.c" typescript >screen
    rm typescript
    $kiln gcc -Wall -c idle.c 2>file
    grep -c $'\e' screen
    fails grep -c $'\e' file
    """,
    hits=2,
)

case(
    "a wrapper sees a terminal on only the stream that has one",
    r"""
    unit
    wrapper 'for n in 1 2; do if [ -t $n ]; then echo "$n is a terminal" >&2; fi; done' \
      'exec gcc "$@"'
    script -qec "$kiln ./wrap -c unit.c" typescript | grep '1 is'
    script -qec "$kiln ./wrap -c unit.c >out" typescript >screen
    equal "$(<screen)" $'2 is a terminal\r'
    rm typescript
    """,
    hits=2,
)

case(
    "a hit fails as the compiler does when its output is past the limit on a file's size",
    r"""
    write big.c 'char big[1 << 20] = {1};'
    $kiln gcc -c big.c
    (ulimit -c 0 -f 100 && fails $kiln gcc -c big.c 2>/dev/null)
    """,
    hits=1,
    compiles=1,
)

case(
    "outputs that are each within the limit on a file's size hit, whatever they come to together",
    r"""
    for n in $(seq 10 24); do write small$n.c "int small$n;"; done
    for name in y z; do write $name.c "char $name[36 << 20] = {1};"; done
    $kiln gcc -c small*.c y.c z.c
    rm ./*.o
    (ulimit -f 50000 && $kiln gcc -c small*.c y.c z.c)
    """,
    hits=2,
)

case(
    "a command that only prints its steps leaves standard input unread",
    r"""
    equal "$(echo kept | { $kiln gcc -### -E - 2>/dev/null; cat; })" kept
    """,
)
