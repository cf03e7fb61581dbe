"""`kiln run`, whose shims must lead to the compiler that would have run without them."""

from . import case

# Its last line is left out of the comparison.
BELOW = 'below() { ${kiln:+"$kiln" run --} "$@" 2>/dev/null; }\n'

case(
    "under kiln run, a link to Clang keeps the target and the language of its name",
    BELOW
    + r"""
    unit
    below sh -c 'ln -s "$(command -v clang)" aarch64-linux-gnu-clang++'
    below ./aarch64-linux-gnu-clang++ -c unit.c
    rm aarch64-linux-gnu-clang++
    readelf -hs unit.o | grep -cE 'AArch64|_Z5twice' | grep -x 2
    """,
    hits=1,
)

case(
    "under kiln run, a compiler runs by its real path",
    BELOW
    + r"""
    unit
    below sh -c '"$(realpath "$(command -v gcc)")" -c unit.c'
    CC=/usr/bin/gcc below sh -c '"$(realpath "$CC")" -S unit.c'
    """,
    hits=2,
)

case(
    "under kiln run, the compiler that a search found runs, whatever PATH it is then given",
    BELOW
    + r"""
    write v.c 'int v = VALUE;'
    executable own/bin/cc /bin/sh 'exec /usr/bin/gcc -DVALUE=7 "$@"'
    PATH=$PWD/own/bin:$PATH below python3 -c 'import os; os.waitpid(os.posix_spawnp("cc",
      ["cc", "-S", "v.c"], os.environ | {"PATH": "/usr/bin:/bin"}), 0)'
    grep long.7 v.s
    """,
    hits=1,
)

case(
    "the command of kiln run gets each of two signals that were sent to the group once",
    r"""
    executable count /usr/bin/python3 'import signal' 'ending = {signal.SIGHUP, signal.SIGTERM}' \
      'signal.pthread_sigmask(signal.SIG_BLOCK, ending)' 'print(flush=True)' \
      'signal.sigwait(ending), signal.sigwait(ending)' 'print(flush=True)' \
      'print(signal.sigtimedwait(ending, 0.3) is None)'
    equal "$(python3 -c "import os, signal, subprocess as s, sys
    child = s.Popen(sys.argv[1:], stdout=s.PIPE, stderr=s.DEVNULL, start_new_session=True)
    child.stdout.readline()
    os.kill(child.pid, signal.SIGSTOP)
    os.waitpid(child.pid, os.WUNTRACED)
    os.killpg(child.pid, signal.SIGHUP), os.killpg(child.pid, signal.SIGTERM)
    sys.argv[1] != './count' and child.stdout.readline()
    os.kill(child.pid, signal.SIGCONT)
    print(child.stdout.read().decode().strip())" ${kiln:+"$kiln" run --} ./count)" True
    """.replace("\n    ", "\n"),
)

case(
    "the command of kiln run gets a signal once, whether it was sent to the group or not",
    r"""
    executable count /usr/bin/python3 'import signal' 'ending = {signal.SIGINT}' \
      'signal.pthread_sigmask(signal.SIG_BLOCK, ending)' 'print(flush=True)' \
      'signal.sigwait(ending)' 'print(signal.sigtimedwait(ending, 0.3) is None)'
    for sender in kill killpg; do
      equal "$(python3 -c "import os, subprocess as s, sys
    child = s.Popen(sys.argv[1:], stdout=s.PIPE, stderr=s.DEVNULL, start_new_session=True)
    child.stdout.readline()
    os.$sender(child.pid, 2)
    print(child.stdout.read().decode())" ${kiln:+"$kiln" run --} ./count)" True
    done
    """.replace("\n    ", "\n"),
)
