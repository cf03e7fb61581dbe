"""Requests and results."""

import ctypes
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import Gate, eventually, kernel, needs_nvcc, value_of

import kiln

FILL = 'extern "C" __global__ void fill(float* x) { *x = 1; }\n'


def test_the_package_s_own_daemon_compiles_once(tally):
    first, second = kiln.compile(kernel(7)), kiln.compile(kernel(7))
    assert (first.origin, second.origin) == ("compiled", "hit")
    assert value_of(first) == value_of(second) == 7
    assert repr(second) == f"<kiln.Result: hit, {len(bytes(first))} bytes>"
    assert tally() == {"compiles": 1, "hits": 1}

    def serves_this_store(process):
        try:
            return os.environ["KILN_DIR"].encode() in (process / "environ").read_bytes()
        except OSError:
            return False

    daemon = Path(kiln.__file__).resolve().parent / "bin/kilnd"
    processes = filter(serves_this_store, Path("/proc").glob("[0-9]*"))
    assert daemon in [(process / "exe").resolve() for process in processes]


def test_c_is_not_compiled_as_cpp():
    source = "int f(void) { return sizeof 'a'; }"
    Path("k.c").write_text(source)
    assert value_of(kiln.compile(source, language="c")) == 4
    assert value_of(kiln.compile(Path("k.c"))) == 4
    assert value_of(kiln.compile(kernel("sizeof 'a'"))) == 1


def test_a_changed_header_is_noticed(tally):
    source = '#include "v.h"\n' + kernel("V + W")
    for value in (1, 2):
        Path("v.h").write_text(f"#define V {value}\n")
        assert value_of(kiln.compile(source, flags=["-I", Path.cwd(), "-DW=10"])) == 10 + value
    assert tally() == {"compiles": 2}


def test_a_file_name_need_not_be_utf8():
    path = Path(os.fsdecode(b"caf\xe9.cpp"))
    path.write_text(kernel(3) + "\n#warning look\n")
    result = kiln.compile(path)
    assert value_of(result) == 3
    assert "look" in result.log
    result.log.encode()


def test_the_output_can_be_saved():
    result = kiln.compile(kernel(4), arch="native")
    result.save(Path("k.so"))
    assert Path("k.so").read_bytes() == bytes(result)
    assert ctypes.CDLL("./k.so").f() == 4
    with pytest.raises(kiln.Error, match="missing/k.so"):
        result.save("missing/k.so")


def test_what_cannot_be_cached_says_why(tally):
    result = kiln.compile(kernel("__TIME__[2]"))
    assert (result.origin, value_of(result)) == ("uncached", ord(":"))
    assert "time" in result.reason
    assert tally() == {"uncached": 1}


def test_a_failure_leads_with_the_first_error_and_survives_pickling():
    with pytest.raises(kiln.CompileError) as caught:
        kiln.compile("int unused;\n" + kernel("absent"), signature="mine")
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert str(error).startswith("mine: kernel.cpp:2:29: error: 'absent' was not declared")
        assert "In function" in error.log


@pytest.mark.parametrize(
    ("source", "options", "error", "message"),
    [
        ("k.cpp", {}, ValueError, r"pass Path\('k.cpp'\)"),
        (b"int x;", {}, TypeError, "source must be a str or a path, not bytes"),
        ("", {}, kiln.Error, "needs source text or a file"),
        (Path("absent.c"), {}, kiln.CompileError, "cannot read absent.c"),
        ("int x;", {"flags": "-O2 -g"}, TypeError, "flags must be a list"),
        ("int x;", {"flags": ["-O", 2]}, TypeError, "each of the flags must be a str"),
        ("int x;", {"flags": ["-o", "x"]}, kiln.Error, "must not name an output"),
        ("int x;", {"language": "c++"}, ValueError, "one of 'c', 'cpp', 'cuda', not 'c\\+\\+'"),
        ("int x;", {"compiler": "absent-cc"}, kiln.CompileError, "absent-cc"),
        ("int x;", {"flag": []}, TypeError, "unexpected keyword argument 'flag'"),
    ],
)
def test_a_bad_request_names_its_cause(source, options, error, message):
    with pytest.raises(error, match=message):
        kiln.compile(source, **options)


def test_a_batch_keeps_its_order_and_its_failures(tally):
    requests = [kiln.Request(kernel(value)) for value in (1, "oops", 3)]
    one, failure, three = kiln.Client().compile_all(requests, return_errors=True)
    assert (value_of(one), value_of(three)) == (1, 3)
    assert isinstance(failure, kiln.CompileError)
    assert [each.origin for each in kiln.compile_all(requests[::2])] == ["hit", "hit"]
    assert tally() == {"compiles": 3, "hits": 2}
    with pytest.raises(kiln.CompileError, match="oops"):
        kiln.compile_all(requests)


def test_a_client_keeps_its_settings_through_pickling(tally, monkeypatch):
    store = os.environ["KILN_DIR"]
    monkeypatch.setenv("KILN_DIR", "elsewhere")
    client = pickle.loads(pickle.dumps(kiln.Client(dir=Path(store), jobs=3, sandbox=False)))
    assert repr(client) == f"kiln.Client(dir={store!r}, jobs='3', sandbox='off')"
    client.compile(kernel(1))
    assert client.stats()["compiles"] == 1
    assert not Path("elsewhere").exists()
    with pytest.raises(kiln.Error, match="max_sise"):
        kiln.Client(max_sise="1G")


def test_threads_share_one_compile(tally):
    client = kiln.Client()
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda _: value_of(client.compile(kernel(5))), range(8))) == [5] * 8
    counters = tally()
    assert (counters.pop("compiles"), sum(counters.values())) == (1, 7)


@pytest.mark.parametrize("batch", [False, True])
def test_other_threads_run_while_it_compiles(batch):
    gate = Gate()
    threading.Thread(target=lambda: (gate.wait_for_compiler(), gate.open())).start()
    if batch:
        [result] = kiln.compile_all([kiln.Request(kernel(6), compiler=gate.compiler)])
    else:
        result = kiln.compile(kernel(6), compiler=gate.compiler)
    assert value_of(result) == 6


def test_a_background_request_can_be_waited_for():
    gate = Gate()
    pending = kiln.compile_async(kernel(8), compiler=gate.compiler)
    with pytest.raises(TimeoutError):
        pending.result(timeout=0.01)
    assert not pending.done()
    gate.open()
    assert value_of(pending.result()) == value_of(pending.result()) == 8
    assert repr(pending) == "<kiln.Pending: done>"


def test_cancelling_stops_the_compiler():
    gate = Gate()
    pending = kiln.compile_async(kernel(8), compiler=gate.compiler)
    compiler = gate.wait_for_compiler()
    pending.cancel()
    eventually(lambda: not Path(f"/proc/{compiler}/cwd").exists())
    with pytest.raises(kiln.Error, match="cancelled"):
        pending.result()


@needs_nvcc
def test_nvcc_makes_device_code_and_modules(tally):
    cubin = kiln.compile(FILL, language="cuda", arch="sm_90")
    assert bytes(cubin).startswith(b"\x7fELF")
    with pytest.raises(kiln.Error, match="device code"):
        cubin.load()
    assert kiln.compile(FILL, language="cuda", arch="sm_90").origin == "hit"
    assert value_of(kiln.compile(FILL + kernel(9), compiler="nvcc", format="module")) == 9
    assert tally() == {"compiles": 2, "hits": 1}


@needs_nvcc
def test_nvrtc_instantiates_templates():
    source = "template <class T> __global__ void k(T* x) { *x = 1; }"
    ptx = kiln.compile(source, compiler="nvrtc", format="ptx", arch="sm_90", names=["k<float>"])
    assert ptx.lowered_name("k<float>") == "_Z1kIfEvPT_"
    assert b".entry _Z1kIfEvPT_" in bytes(ptx)


def test_a_batch_without_a_client_can_return_its_errors():
    requests = [kiln.Request(kernel(5)), kiln.Request("not code")]
    good, bad = kiln.compile_all(requests, return_errors=True)
    assert value_of(good) == 5
    assert isinstance(bad, kiln.CompileError)
