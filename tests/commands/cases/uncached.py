"""What cannot be replayed runs exactly once, and is counted with its reason.

Most wrappers here count their runs in a file, as a pipe or descriptor would be a second reason.
"""

from . import case

case(
    "a wrapper that writes to an inherited descriptor runs once",
    r"""
    unit
    wrapper 'echo ran >&6' 'exec gcc "$@"'
    $kiln ./wrap -c unit.c 6>runs
    equal "$(<runs)" ran
    """,
    uncached={"uses an inherited descriptor": 1},
)

case(
    "a wrapper that writes to an inherited named pipe runs once",
    r"""
    unit
    mkfifo runs
    wrapper 'gcc "$@" && echo ran >&6'
    $kiln ./wrap -c unit.c 6>runs &
    equal "$(cat runs)" ran
    wait $!
    """,
    uncached={"uses an inherited descriptor": 1},
)

case(
    "a wrapper that reads the clock runs once",
    r"""
    unit
    wrapper 'echo ran >>runs' 'date +%s%N' 'exec gcc "$@"'
    before=$(date +%s%N)
    test "$($kiln ./wrap -c unit.c)" -gt "$before"
    equal "$(<runs)" ran
    """,
    uncached={"reads the clock": 1},
)

case(
    "a wrapper that talks to a server runs once",
    r"""
    unit
    native_wrapper '#include <sys/socket.h>' '#include <sys/un.h>' \
      'struct sockaddr_un to = {AF_UNIX, "licences"}; int s = socket(AF_UNIX, SOCK_STREAM, 0);' \
      'if (connect(s, (void*)&to, sizeof to) || write(s, "ran", 3) != 3 || close(s)) return 9;'
    write server.py 'import select, socket, subprocess, sys' \
      'server = socket.create_server("licences", family=socket.AF_UNIX)' \
      'subprocess.run(sys.argv[1:], check=True)' \
      'while select.select([server], [], [], 0)[0]: print(server.accept()[0].recv(9).decode())'
    equal "$(python3 server.py $kiln ./wrap -c unit.c)" ran
    """,
    uncached={"talks to a server": 1},
)

case(
    "a wrapper that leaves a process running runs once and the process works on",
    r"""
    unit
    write await 'for try in $(seq 500); do test -e $1 && exit; sleep 0.02; done; exit 1'
    wrapper 'echo ran >>runs' '(sh await go && cp unit.c copy && mv copy late) >said 2>&1 &' \
      'exec gcc "$@"'
    $kiln ./wrap -c unit.c
    touch go
    sh await late
    equal "$(<runs)" ran
    """,
    uncached={"leaves a process running": 1},
)

case(
    "a wrapper that reads standard input unannounced runs once",
    r"""
    write v.c 'int v = VALUE;'
    wrapper 'echo ran >>runs' 'read value' 'exec gcc -DVALUE=$value "$@"'
    for value in 3 4; do
      printf '%s\n' $value unread | { $kiln ./wrap -S v.c && equal "$(cat)" unread; }
      grep "long.$value" v.s
    done
    equal "$(wc -l <runs)" 2
    """,
    uncached={"reads standard input": 2},
)

case(
    "a wrapper that traces its own child runs once",
    r"""
    unit
    native_wrapper '#include <sys/ptrace.h>' '#include <sys/wait.h>' \
      'dprintf(open("runs", O_WRONLY | O_APPEND | O_CREAT, 0666), "ran\n");' \
      'int child = fork(), status, stops = 0;' \
      'if (child == 0 && ptrace(PTRACE_TRACEME, 0, 0, 0)) return 9;' \
      'while (child && waitpid(child, &status, 0) > 0) {' \
      '  if (!WIFSTOPPED(status)) return status != 0 || stops == 0;' \
      '  ++stops; ptrace(PTRACE_CONT, child, 0, 0);' '}'
    $kiln ./wrap -c unit.c
    equal "$(<runs)" ran
    """,
    uncached={"cannot be traced": 1},
)

case(
    "a link with a random build ID gets a new one each time",
    r"""
    program main.c 'puts("")'
    for name in one two; do $kiln gcc main.c -Wl,--build-id=uuid -o main && mv main $name; done
    fails cmp -s one two
    rm one two
    """,
    uncached={"reads a special file": 2},
)
