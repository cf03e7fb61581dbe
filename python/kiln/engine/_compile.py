"""Turning values into something that can be called."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, overload

from numpy.typing import NDArray

from kiln import _client, _engine
from kiln._compiling import Client
from kiln._process import interruptibly
from kiln._request import Request, public_request
from kiln.cuda import Gpu
from kiln.engine._function import Function
from kiln.engine._nests import leaves
from kiln.engine._value import Input, Parameter, Value, ValueLike, native

if TYPE_CHECKING:
    from typing_extensions import Unpack

Updates: TypeAlias = Mapping[Parameter, ValueLike] | Iterable[tuple[Parameter, ValueLike]]


class _Options(TypedDict, total=False):
    updates: Updates
    client: Client | None
    threads: int | None
    rewrite: bool
    check: bool
    profile: bool
    cuda_compiler: str | os.PathLike[str]


@overload
def compile(
    inputs: Sequence[Input],
    outputs: Value,
    *,
    device: Literal["cpu"] = "cpu",
    **options: Unpack[_Options],
) -> Function[NDArray[Any]]: ...
@overload
def compile(
    inputs: Sequence[Input],
    outputs: Sequence[Value] = (),
    *,
    device: Literal["cpu"] = "cpu",
    **options: Unpack[_Options],
) -> Function[tuple[NDArray[Any], ...]]: ...
@overload
def compile(
    inputs: Sequence[Input],
    outputs: Value | Sequence[Value] = (),
    *,
    device: str | Gpu,
    **options: Unpack[_Options],
) -> Function[Any]: ...
def compile(
    inputs: Sequence[Input],
    outputs: Value | Sequence[Value] = (),
    *,
    updates: Updates = (),
    device: str | Gpu = "cpu",
    client: Client | None = None,
    threads: int | None = None,
    rewrite: bool = True,
    check: bool = False,
    profile: bool = False,
    cuda_compiler: str | os.PathLike[str] = "nvrtc",
) -> Function[Any]:
    """The function from `inputs` to `outputs`. All its kernels are fetched now, in one batch.

    For one output it returns an array, and for a list of them a tuple.

    Args:
        updates: What each parameter becomes when a call ends, as a dict or as pairs. Outputs and
            updates all see the parameters as they were before the call.
        device: Where it runs and leaves its results: "cpu", or a `kiln.cuda.Gpu` or its name.
        client: Where kernels come from. The default has the default settings.
        threads: The most that one call uses. The default is `KILN_THREADS`, or else all the CPUs
            within the process's quota. Results do not depend on it.
        rewrite: Whether to simplify and fuse the graph.
        check: Whether to compare each kernel's results with the reference interpreter's, and raise
            if they differ. It is hundreds of times slower.
        profile: Whether to count and time each node, for `Function.profile`.
        cuda_compiler: What builds a GPU's kernels: "nvrtc", or the name or path of an nvcc.
    """
    outputs = _checked_outputs(inputs, outputs)
    options = _graph_options(updates, rewrite, cuda_compiler)
    options.threads = operator.index(threads or 0)
    options.check, options.profile = bool(check), bool(profile)
    if client is not None and not isinstance(client, Client):
        raise TypeError(f"the client must be a kiln.Client, not {client!r}")
    gpu = None if device == "cpu" else Gpu(str(device))
    if gpu:
        options.set_gpu(gpu._native)

    def build(native_client: _client.Client) -> _engine.Function:
        options.client = native_client
        return _engine.compile(leaves(inputs), leaves(outputs), options)

    compiled = interruptibly((client or Client())._native, build)
    return Function(compiled, inputs, outputs, gpu, options.check)


def cuda_requests(
    inputs: Sequence[Input],
    outputs: Value | Sequence[Value],
    arch: str,
    *,
    updates: Updates = (),
    rewrite: bool = True,
    cuda_compiler: str | os.PathLike[str] = "nvrtc",
) -> list[Request]:
    """What `compile` would ask for on a GPU of architecture `arch`, such as "sm_90".

    It needs no GPU, so any machine can fill a cache with `kiln.compile_all`.
    """
    outputs = _checked_outputs(inputs, outputs)
    options = _graph_options(updates, rewrite, cuda_compiler)
    requests = _engine.cuda_requests(leaves(inputs), leaves(outputs), arch, options)
    return [public_request(request) for request in requests]


def _checked_outputs(inputs: object, outputs: object) -> Value | list[Value]:
    if not isinstance(inputs, list | tuple) or not all(isinstance(each, Input) for each in inputs):
        raise TypeError(f"the inputs must be a list of what input() made, not {inputs!r}")
    if isinstance(outputs, Value):
        return outputs
    if not isinstance(outputs, list | tuple):
        raise TypeError(f"the outputs must be a Value or a list of them, not {outputs!r}")
    return [Value(native(output)) for output in outputs]


def _graph_options(
    updates: Updates, rewrite: bool, cuda_compiler: str | os.PathLike[str]
) -> _engine.CompileOptions:
    options = _engine.CompileOptions()
    for parameter, value in updates.items() if isinstance(updates, Mapping) else updates:
        if not isinstance(parameter, Parameter):
            raise TypeError(f"only a Parameter can be updated, not {parameter!r}")
        options.add_update(parameter._native, native(value))
    options.rewrite, options.cuda_compiler = bool(rewrite), os.fspath(cuda_compiler)
    return options
