"""Launching kernels, and the engine on a GPU. They run on the emulated one, and on any real one."""

import gc
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import OnlyDLPack, evaluate, needs_nvcc

import kiln
import kiln.engine as ke
from kiln.cuda import Gpu, GpuArray

GRID = np.arange(12, dtype="float32").reshape(3, 4)
AXPY = "__global__ void axpy(long n, float a, const float* x, float* y)"
SOURCE = f"""
extern "C" {AXPY} {{
  const long i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}}
extern "C" __global__ void measure(unsigned* out) {{
  if (blockIdx.x + blockIdx.y + blockIdx.z + threadIdx.x + threadIdx.y + threadIdx.z > 0) return;
  out[0] = gridDim.x, out[1] = gridDim.y, out[2] = gridDim.z;
  out[3] = blockDim.x, out[4] = blockDim.y, out[5] = blockDim.z;
}}"""


@pytest.fixture(params=["emulated", "cuda"])
def gpu(request):
    if request.param == "emulated":
        return Gpu("emulated")
    try:
        return Gpu("cuda")
    except kiln.Error as error:
        pytest.skip(str(error))


def test_a_kernel_is_compiled_once_and_launched(gpu, tally):
    gpu.compile(SOURCE)
    axpy = gpu.load(gpu.compile(SOURCE, client=kiln.Client()), AXPY)
    x, y = gpu.upload(GRID.T), gpu.upload(np.ones((4, 3), "float32"))
    axpy(12, 2, x, y, blocks=2, threads=8)
    axpy(12, 1, OnlyDLPack(x), OnlyDLPack(y), blocks=1, threads=32)
    assert_array_equal(y, 3 * GRID.T + 1, strict=True)
    assert tally() == {"compiles": 1, "hits": 1}


@pytest.mark.parametrize("size", [3, 400_000])
def test_an_array_is_free_to_change_once_it_is_uploaded_or_passed(gpu, size):
    x, host = ke.input("x", "float32", 1), np.ones(size, "float32")
    twice = ke.compile([x], x + x, device=gpu)
    uploaded, result = gpu.upload(host), twice(host)
    host[:] = 5
    assert_array_equal(uploaded, np.ones(size))
    assert_array_equal(result, np.full(size, 2))


def test_a_grid_has_three_axes(gpu):
    measure = gpu.load(gpu.compile(SOURCE), "void other_name(unsigned*)", symbol="measure")
    out = gpu.empty(6, "uint32")
    measure(out, blocks=(2, 3), threads=(4, 5, 6))
    assert np.asarray(out).tolist() == [2, 3, 1, 4, 5, 6]


def test_a_bad_launch_names_its_cause(gpu):
    result, x = gpu.compile(SOURCE), gpu.upload(GRID)
    axpy, one = gpu.load(result, AXPY), {"blocks": 1, "threads": 1}
    with pytest.raises(ValueError, match=f"argument 3 .* is not on {gpu}"):
        axpy(1, 1, GRID, x, **one)
    with pytest.raises(ValueError, match=f"argument 4 .* is not on {gpu}"):
        axpy(1, 1, x, Gpu("emulated:1").upload(GRID), **one)
    with pytest.raises(TypeError, match="array of float32, not of float64"):
        axpy(1, 1, gpu.empty(1), x, **one)
    with pytest.raises(ValueError, match="blocks is one, two or three positive counts, not -1"):
        axpy(1, 1, x, x, blocks=-1, threads=1)
    with pytest.raises(kiln.Error, match="1x1x1 blocks of 4096x1x1 threads with 16 bytes"):
        axpy(1, 1, x, x, blocks=1, threads=4096, shared_bytes=16)
    with pytest.raises(kiln.Error, match="parameter 0 has 8 bytes, but its argument has 4"):
        gpu.load(result, AXPY.replace("long", "int"))(1, 1, x, x, **one)
    with pytest.raises(kiln.Error, match='no kernel "absent"'):
        gpu.load(result, "void absent()")
    with pytest.raises(ValueError, match="is not in the host's memory"):
        kiln.compile("void f(float* x) {}", language="c").load().function("void f(float*)")(x)


def test_arrays_convert_to_numbers_and_bad_arguments_are_refused(gpu):
    number = gpu.upload(np.float32(2.5))
    assert (float(number), int(number), number.shape, number.gpu) == (2.5, 2, (), gpu)
    assert not gpu.upload(0)
    assert repr(gpu.empty((0, 3), "int8")) == f"<kiln.cuda.GpuArray int8[0, 3] on {gpu}>"
    assert pickle.loads(pickle.dumps(gpu)) == gpu != Gpu("emulated:1")
    with pytest.raises(ValueError, match="only a copy"):
        np.asarray(number, copy=False)
    with pytest.raises(ValueError, match=r"no array has the shape \(-1, -1\)"):
        gpu.empty((-1, -1))
    with pytest.raises(TypeError, match="holds numbers"):
        gpu.upload(["text"])
    with pytest.raises(ValueError, match="'gpu' is not a GPU's name"):
        ke.compile([], device="gpu")


def test_training_gives_the_cpu_s_numbers(gpu):
    def train(device):
        x, w = ke.input("x", "float32", 2), ke.parameter(np.full((4, 2), 0.01, "float32"))
        loss = (ke.tanh(x @ w) ** 2).mean()
        step = ke.compile([x], loss, updates={w: w - 0.01 * ke.grad(loss, w)}, device=device)
        return [float(step(GRID)) for _ in range(3)], w.get()

    for here, there in zip(train("cpu"), train(gpu), strict=True):
        assert_allclose(there, here, rtol=1e-4)


def test_results_stay_on_the_gpu_and_go_anywhere(gpu):
    x = ke.input("x", "float32", 2)
    negate = ke.compile([x], -x, device=str(gpu))
    result = negate(GRID)
    assert (type(result), result.gpu, result.shape) == (GpuArray, gpu, (3, 4))
    assert_array_equal(negate(OnlyDLPack(result)), GRID, strict=True)
    del negate
    gc.collect()
    assert_array_equal(ke.compile([x], -x)(result), GRID, strict=True)
    w = ke.parameter(result)
    assert_array_equal(w.get(), -GRID)
    w.set(OnlyDLPack(gpu.upload(GRID)))
    assert_array_equal(w.get(), GRID)


@pytest.mark.parametrize("wrap", [lambda array: array, OnlyDLPack])
def test_kernels_read_the_argument_and_write_the_result_themselves(gpu, wrap):
    cuda_source = """extern "C" __global__ void addresses(void* const* data, const long* const*) {
      if (threadIdx.x < COUNT) ((void**)data[1])[threadIdx.x] = data[threadIdx.x];
    }"""
    op = ke.CustomOp("addresses", "", cuda_source=cuda_source, cuda_flags=["-DCOUNT=2"])
    x, argument = ke.input("x", "float32", 2), gpu.upload(GRID)
    result = ke.compile([x], op(x, shape=2, dtype="uint64"), device=gpu)(wrap(argument))
    assert np.asarray(result).tolist() == [argument.address, result.address]


def test_checking_compares_with_a_python_reference(gpu):
    zeros = 'extern "C" __global__ void zeros(void* const*, const long* const*) {}'

    def check(reference):
        op = ke.CustomOp("zeros", "", cuda_source=zeros, reference=reference)
        return evaluate(lambda x: op(x, shape=x.shape, dtype=float), GRID, device=gpu, check=True)

    assert not np.any(check(np.zeros_like))
    with pytest.raises(kiln.Error, match="zeros"):
        check(np.ones_like)


def test_a_fault_is_its_own_exception(python):
    script = f"""
import kiln, kiln.cuda
gpu = kiln.cuda.Gpu("emulated")
axpy, x = gpu.load(gpu.compile({SOURCE!r}), {AXPY!r}), gpu.empty(1, "float32")
try:
    axpy(2, 1, x, x, blocks=1, threads=2)
    gpu.synchronize()
except kiln.GpuFault as fault:
    print(fault)
"""
    assert "axpy" in python(script)


@needs_nvcc
def test_a_machine_with_no_gpu_can_fill_the_cache(tally):
    x = ke.input("x", "float32", 1)
    requests = ke.cuda_requests([x], ke.round(ke.sigmoid(x)), "sm_90")
    assert {(request.compiler, request.arch) for request in requests} == {("nvrtc", "sm_90")}
    assert all(bytes(result).startswith(b"\x7fELF") for result in kiln.compile_all(requests))
    assert tally() == {"compiles": len(requests)}


def test_arrays_are_compared_by_their_elements(gpu):
    assert gpu.upload(1.5) == 1.5
    assert_array_equal(gpu.upload(GRID) == gpu.upload(GRID % 4), GRID < 4)
    assert_array_equal(gpu.upload(GRID) != 5, GRID != 5)


def test_any_array_can_be_uploaded_or_become_a_constant(gpu):
    for array in (OnlyDLPack(GRID), GRID.astype(">f4"), OnlyDLPack(gpu.upload(GRID))):
        assert_array_equal(np.asarray(gpu.upload(array)), GRID, strict=True)
        assert_array_equal(ke.parameter(array).get(), GRID, strict=True)
    with pytest.raises(TypeError, match="no masked arrays"):
        gpu.upload(np.ma.array([1, 2], mask=[0, 1]))


@pytest.mark.parametrize("gpu", ["cuda"], indirect=True)
@pytest.mark.parametrize("name", ["torch", "cupy", "jax.numpy"])
def test_arrays_are_shared_with_other_libraries(gpu, name):
    library, x = pytest.importorskip(name), ke.input("x", "float32", 2)
    negate = ke.compile([x], -x, device=gpu)
    theirs = library.from_dlpack(negate(GRID))
    assert_array_equal(negate((theirs * 2).T), 2 * GRID.T)
