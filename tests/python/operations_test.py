"""Each operation reaches the engine's own of that meaning. NumPy is the oracle."""

import math
import operator

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose
from support import evaluate

import kiln
import kiln.engine as ke

RANDOM = np.random.default_rng(0)
CUBE = RANDOM.normal(size=(2, 3, 4))


def check(formula, *arrays):
    """`formula(library, ...)` gives a dict, whose items must be the same in both libraries."""
    expected = formula(np, *arrays)
    results = evaluate(lambda *inputs: list(formula(ke, *inputs).values()), *arrays)
    for (name, wanted), result in zip(expected.items(), results, strict=True):
        assert_allclose(result, wanted, rtol=1e-6, err_msg=str(name), strict=True)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_functions_of_one_operand_match_numpy():
    names = (
        "square abs sign isnan isinf floor ceil trunc round sqrt exp exp2 expm1 log log2 log10 "
        "log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
    ).split()
    x = np.array([-2.5, -0.7, 0.3, 0.5, 1.5, 3, np.inf, np.nan])
    check(lambda library, x: {name: getattr(library, name)(x) for name in names}, x)

    x = x[:-2]
    others = [ke.erf, ke.sigmoid, ke.softplus, ke.round_half_away]
    expected = [[*map(math.erf, x)], 1 / (1 + np.exp(-x)), np.logaddexp(0, x), [-3, -1, 0, 1, 2, 3]]
    assert_allclose(evaluate(lambda x: [each(x) for each in others], x), expected)


def test_operators_match_numpy_from_both_sides():
    names = "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift lt le gt ge eq ne"
    a, b = np.array([7, 3, 2, 1]), np.array([2, 3, 5, 4])

    def formula(library, x):
        results = {"neg": -x, "pos": +x, "abs": abs(-x), "invert": ~x}
        for name in names.split():
            results[name] = getattr(operator, name)(x, b)
            results["reflected " + name] = getattr(operator, name)(b, x)
        for name in ("pow", "floor_divide", "minimum", "maximum", "atan2"):
            results["function " + name] = getattr(library, name)(x, b)
        return results | {
            "where": library.where(x > 2, x, -1),
            "clip": library.clip(x, 2, 3),
            "clip below": library.clip(x, 2, None),
            "clip above": library.clip(x, None, 2),
        }

    check(formula, a)


def test_numbers_promote_as_in_numpy():
    for dtype in ("bool", "uint8", "int32", "uint64", "float32"):
        for other in (True, 2, 0.5, np.int16(2), np.float64(2), np.ones(2, "float32"), [1, 2]):
            assert (other * ke.input("x", dtype, 1)).dtype == (other * np.ones(2, dtype)).dtype
    assert evaluate(lambda x: x + (2**64 - 2), np.array(1, "uint64")) == 2**64 - 1
    with pytest.raises(kiln.Error, match="300 is out of range for uint8"):
        ke.input("x", "uint8") + 300
    with pytest.raises(OverflowError, match="Write it as a float"):
        ke.input("x", float) * 10**20


def test_reductions_match_numpy():
    def formula(library, x):
        results = {"dtype": (x > 0).sum(dtype="int8"), "narrow": x.mean(0, dtype="float32")}
        for name in ("sum", "prod", "mean", "min", "max", "any", "all"):
            operand = x > 0 if name in ("any", "all") else x
            for axis, keep in [(None, False), (-1, True), ((0, 2), False), ((), True)]:
                results[name, axis] = getattr(operand, name)(axis, keepdims=keep)
        for axis in (None, 1):
            results["argmin", axis], results["argmax", axis] = x.argmin(axis), x.argmax(axis)
        return results

    check(formula, CUBE)
    halves = np.full(4, 0.5)
    assert evaluate(lambda x: ke.sum(x, dtype="int32", accumulator=float), halves) == 2

    total = np.exp(CUBE).sum(1, keepdims=True)
    results = evaluate(
        lambda x: [ke.logsumexp(x, 1, keepdims=True), ke.softmax(x, 1), ke.log_softmax(x, 1)], CUBE
    )
    for result, expected in zip(
        results, [np.log(total), np.exp(CUBE) / total, CUBE - np.log(total)], strict=True
    ):
        assert_allclose(result, expected)


def test_shape_operations_match_numpy():
    check(
        lambda library, x: {
            "T": x.T,
            "mT": x.mT,
            "transpose": library.transpose(x, (1, -1, 0)),
            "reshape": x.reshape(x.shape[1], -1),
            "flat": x.reshape(-1),
            "tuple": x.reshape((4, 6)),
            "expand": library.expand_dims(x, (0, -2)),
            "squeeze": library.squeeze(x[:1, :, :1], (0, -1)),
            "broadcast": library.broadcast_to(x[0, 0], (5, x.shape[2])),
            "concatenate": library.concatenate([x, CUBE[:, :2]], 1),
            "stack": library.stack([x, -x], -1),
            "zeros": library.zeros(x.shape[0], "int16"),
            "ones": library.ones((2, np.int32(3))),
            "zeros_like": library.zeros_like(x, bool),
            "ones_like": library.ones_like(x),
            "arange": library.arange(x.shape[2]),
            "eye": library.eye(3, x.shape[2], k=-1, dtype="float32"),
            "astype": (10 * x).astype("int8"),
        },
        CUBE,
    )
    assert evaluate(lambda x: ke.dimshuffle(x, [2, None, 0, 1]), CUBE).shape == (4, 1, 2, 3)


def test_products_match_numpy():
    m = RANDOM.normal(size=(4, 3))
    check(lambda library, x: {1: x @ m, 2: m @ x, 3: library.matmul(x[0, 0], m)}, CUBE)
    result = evaluate(lambda x: ke.gemm(2, x, m, 3, np.eye(3)), CUBE[0])
    assert_allclose(result, 2 * CUBE[0] @ m + 3 * np.eye(3))


@pytest.mark.parametrize("size", [0, 1, 4])
def test_linear_systems_match_numpy(size):
    a, b = RANDOM.normal(size=(2, size, size)), RANDOM.normal(size=(2, size, 3))
    assert_allclose(evaluate(ke.solve, a, b), np.linalg.solve(a, b), rtol=1e-6, strict=True)


def test_sparse_products_match_dense_ones():
    parts = np.array([2.0, 3, 4]), np.array([2, 0, 1]), np.array([0, 1, 1, 3])
    dense = np.array([[0, 0, 2], [0, 0, 0], [3, 4, 0]])
    result = evaluate(lambda b, *a: ke.sparse_matmul(ke.CsrMatrix(*a), b), CUBE[0], *parts)
    assert_allclose(result, dense @ CUBE[0])

    matrix = pytest.importorskip("scipy.sparse").coo_array(dense)
    assert_allclose(evaluate(lambda b: ke.sparse_matmul(matrix, b), CUBE[0]), dense @ CUBE[0])
    with pytest.raises(kiln.Error, match="reshape"):
        evaluate(lambda b: ke.sparse_matmul(matrix, b), np.ones(4))


def test_convolution_and_pooling_give_the_expected_images():
    images, filters = RANDOM.normal(size=(2, 3, 6, 7)), RANDOM.normal(size=(4, 3, 3, 2))
    options = {"stride": (2, 1), "padding": (1, 0)}

    def formula(x, w):
        y = ke.conv2d(x, w, **options)
        back = ke.conv2d_transpose(y, w, **options, extra=(1, 0))
        return [y, back, ke.max_pool2d(x, 2), ke.max_pool2d(x, (2, 3), stride=1)]

    y, back, tiled, sliding = evaluate(formula, images, filters)
    windows = sliding_window_view(np.pad(images, [(0, 0), (0, 0), (1, 1), (0, 0)]), (3, 2), (2, 3))
    assert_allclose(y, np.einsum("nchwij,ocij->nohw", windows[:, :, ::2], filters))
    assert_allclose((back * images).sum(), (y * y).sum())
    assert_allclose(tiled, images[..., :6].reshape(2, 3, 3, 2, 3, 2).max((3, 5)))
    assert_allclose(sliding, sliding_window_view(images, (2, 3), (2, 3)).max((4, 5)))


def test_random_arrays_repeat_with_their_seed_and_move_on_with_each_call():
    def sampler(seed):
        random = ke.RandomStream(seed)
        n = 10000
        return ke.compile(
            [], [random.uniform(n, "float32"), random.normal((n, 2)), random.bernoulli(n, 0.25)]
        )

    draw = sampler(1)
    uniform, normal, coins = draw()
    assert (uniform.dtype, normal.shape, coins.dtype) == ("float32", (10000, 2), bool)
    moments = [uniform.mean(), normal.mean(), normal.std(), coins.mean()]
    assert_allclose(moments, [0.5, 0, 1, 0.25], atol=0.02)
    assert np.array_equal(sampler(1)()[0], uniform)
    assert not np.array_equal(sampler(2)()[0], uniform)
    assert not np.array_equal(draw()[0], uniform)


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda x: bool(x > 0), TypeError, "where or if_else"),
        (lambda x: list(x), TypeError, "Loop with scan"),
        (lambda x: np.asarray(x), TypeError, "no elements until"),
        (lambda x: np.sum(x), TypeError, "NumPy's sum needs elements"),
        (lambda x: x + [x, x], TypeError, "stack for a list"),
        (lambda x: operator.setitem(x, 0, 1), TypeError, r"a.at\[key\].set"),
        (lambda x: x + "1", TypeError, "expected an array or a number, not str"),
        (lambda x: x + None, TypeError, "not NoneType"),
        (lambda x: x < 1j, kiln.Error, "less: not defined for float64 and complex128"),
        (lambda x: x.astype("float128"), TypeError, "no dtype float128"),
        (lambda x: x.sum(2), kiln.Error, "sum: there is no axis 2 in an array with 2 axes"),
        (lambda x: ke.flip(x, 3), ValueError, "axis 3 is out of bounds"),
        (lambda x: ke.pad(x, 1, "mirror"), ValueError, "must be one of constant, edge"),
        (lambda x: ke.nn.sgd(x, x), TypeError, "only a Parameter can be updated"),
        (lambda x: ke.vmap(ke.sin)(x.sum()), kiln.Error, "vmap: an array is a scalar"),
        (lambda x: x.sum(0.5), TypeError, "cannot be interpreted as an integer"),
        (lambda x: ke.transpose(x, [0]), ValueError, "does not list each of 2 axes"),
        (lambda x: ke.zeros(2.5), kiln.Error, "an extent must be a single integer"),
        (lambda x: ke.max_pool2d(x, (1, 2, 3)), ValueError, "window is one integer, or"),
        (lambda x: ke.sparse_matmul(x, x), TypeError, "expected a CsrMatrix"),
        (lambda x: ke.input("y", float, (3, -4)), ValueError, "must be None or an extent"),
        (lambda x: ke.input("y", float, -1), ValueError, "cannot have -1 axes"),
        (lambda x: ke.RandomStream(-1), ValueError, "a seed is from 0"),
    ],
)
def test_misuse_names_its_cause(misuse, error, message):
    with pytest.raises(error, match=message):
        misuse(ke.input("x", float, 2))
