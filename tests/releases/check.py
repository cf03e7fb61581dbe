"""check.py BUILD RELEASE CHECK: holds this build to one of an earlier release's promises."""

import json
import re
import subprocess
import sys
from pathlib import Path

import frames
import surface
from place import COMPILE, HERE, LAUNCH, SOURCE, become_root, daemon, empty_place, run, take_output

BUILD, RELEASE, CHECK = Path(sys.argv[1]).absolute(), sys.argv[2], sys.argv[3]
FOLDER = HERE / RELEASE
CONVERSATIONS = json.loads((FOLDER / "conversations.json").read_text())
BUILT = CONVERSATIONS["miss"]["output"]
# Of the machine or the moment. A Piece's bytes have times in them, or depend on zstd's version.
UNSTEADY = {"free_bytes", "slots", "tidying", "memory_bytes", "used_ms", "Piece"}


def require_kept(then, now, where):
    """A later version may add fields, and nothing else."""
    if isinstance(then, dict):
        for name in then.keys() - UNSTEADY:
            assert name in now, f"{where} lacks {name}: {now}"
            require_kept(then[name], now[name], f"{where}.{name}")
    elif isinstance(then, list):
        assert len(then) == len(now), f"{where} was {then}, and is {now}"
        for index, pair in enumerate(zip(then, now, strict=True)):
            require_kept(*pair, f"{where}[{index}]")
    else:
        assert then == now, f"{where} was {then!r}, and is {now!r}"


def decode(frame):
    """As a program with that release's schema reads it."""
    assert frame, "the connection was closed"
    Path("frame").write_bytes(bytes.fromhex(frame["message"]))
    # With the defaults, so that a field which was zero or false is held to that.
    options = ("--json", "--strict-json", "--defaults-json", "--raw-binary", "--allow-non-utf8")
    schema = ("--no-warnings", "--root-type", "kiln.schema.Message", "schema/protocol.fbs")
    run("flatc", *options, *schema, "--", "frame")
    text = re.sub(
        r"\\(x|.)", lambda m: r"\u00" if m[1] == "x" else m[0], Path("frame.json").read_text()
    )
    message = json.loads(text)
    body = message["body"]
    body["counters"] = {each["name"]: each["value"] for each in body.get("counters", [])}
    return {"kind": message["body_type"], message["body_type"]: body, "files": frame["files"]}


def expect(connection, frame, where):
    incidental = ("Headway", "Ping", "Pong")
    if (then := decode(frame))["kind"] in incidental:
        return
    while (now := decode(frames.receive(connection)))["kind"] in incidental:
        pass
    require_kept(then, now, where)


def play(connection, name, side):
    for frame in CONVERSATIONS[name]["frames"]:
        if frame["from"] == side:
            frames.send(connection, frame)
        else:
            expect(connection, frame, name)


def require_hit(words):
    before = json.loads(run("kiln", "stats", "--json"))
    run("kiln", *words)
    after = json.loads(run("kiln", "stats", "--json"))
    assert (after["hits"], after["compiles"]) == (before["hits"] + 1, before["compiles"]), after
    assert take_output() == BUILT


def check_store():
    run("tar", "-xf", FOLDER / "store.tar.gz")
    with daemon():
        for name in ("stats", "ls", "why", "report"):
            words, printed = CONVERSATIONS[name]["words"], CONVERSATIONS[name]["printed"]
            require_kept(json.loads(printed), json.loads(run("kiln", *words)), name)
        assert json.loads(run("kiln", "verify", "--json"))["sound"]
        require_hit(COMPILE)
        require_hit(LAUNCH)
    assert not list(Path("store").glob("*.damaged"))


def check_bundle():
    with daemon():
        run("kiln", "import", FOLDER / "night.bundle")
        require_hit(COMPILE)


def check_daemon():
    with daemon():
        for name in CONVERSATIONS:
            with frames.connect() as connection:
                play(connection, name, "client")


def check_client():
    """A miss is left out, since a later client may trace it in another way."""
    Path("night.bundle").write_bytes((FOLDER / "night.bundle").read_bytes())
    with frames.listen("socket") as listener:
        for name in ("hit", "launched again", "pin", "import", "report", "ls", "why", "stats"):
            then = CONVERSATIONS[name]
            with subprocess.Popen(("kiln", *then["words"]), stdout=subprocess.PIPE) as kiln:
                with listener.accept()[0] as connection:
                    play(connection, name, "daemon")
                printed = kiln.communicate()[0]
            assert (kiln.returncode, take_output()) == (0, then["output"]), name
            require_kept(json.loads(then["printed"] or "0"), json.loads(printed or "0"), name)


def check_schemas():
    for old in Path("schema").glob("*.fbs"):
        if old.name != "errand.fbs":  # Both of its ends ship together.
            run("flatc", "--no-warnings", "--conform", old, SOURCE / old)
    for old in Path("schema/migrations").iterdir():
        assert old.read_bytes() == (SOURCE / old).read_bytes(), f"{old} has changed"


def require_names(file, names):
    lost = set((FOLDER / file).read_text().splitlines()) - set(names)
    assert not lost, "these are gone:\n" + "\n".join(sorted(lost))


def check_surface():
    require_names("surface.txt", surface.of_programs(BUILD))


def check_programs():
    with daemon():
        for name in ("c", "client", "engine"):
            printed = run(BUILD / f"tests/release-{RELEASE}-{name}")
            assert printed == (FOLDER / f"programs/{name}.expected").read_text(), printed


def check_package():
    require_names("package.txt", surface.of_package(BUILD))
    with daemon():
        site = f"{BUILD}/tests/python/site"
        printed = run(sys.executable, "-B", FOLDER / "programs/package.py", PYTHONPATH=site)
    assert printed == (FOLDER / "programs/package.expected").read_text(), printed


if __name__ == "__main__":
    if CHECK in ("store", "daemon"):
        become_root()
    with empty_place(BUILD):
        for archive in ("project", "schemas"):
            run("tar", "--no-same-owner", "-xf", FOLDER / f"{archive}.tar.gz")
        globals()[f"check_{CHECK}"]()
