"""What is particular to NumPy's, PyTorch's and CuPy's arrays."""

import importlib
import weakref

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.jit._trace import trace as jit_trace  # PyTorch 2.16 has it under no other name

import sateen as st

X = np.arange(48, dtype=np.float32).reshape(6, 8) % 5 - 2
W = np.arange(32, dtype=np.float32).reshape(4, 8) % 3 - 1
EXPECTED = X @ W.T


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_numpy_types(dtype):
    result = st.linear(X.astype(dtype), W.astype(dtype))
    assert (type(result), result.dtype) == (np.ndarray, dtype)
    np.testing.assert_array_equal(result.astype(np.float32), EXPECTED)


@pytest.mark.parametrize(
    "out_dtype", ["bfloat16", torch.bfloat16, ml_dtypes.bfloat16, np.dtype(ml_dtypes.bfloat16)]
)
def test_out_dtype_in_any_spelling(out_dtype):
    assert st.linear(X, W, out_dtype=out_dtype).dtype == ml_dtypes.bfloat16
    assert st.linear(torch.tensor(X), W, out_dtype=out_dtype).dtype == torch.bfloat16


def test_read_only_and_reversed_inputs():
    x = np.frombuffer(X.tobytes(), np.float32).reshape(X.shape)
    np.testing.assert_array_equal(st.linear(x[::-1, ::-1], W[:, ::-1]), EXPECTED[::-1])


def test_kinds_mix_on_the_cpu_and_x_decides():
    assert type(st.linear(X, st.pack(torch.tensor(W)))) is np.ndarray
    assert torch.equal(st.linear(torch.tensor(X), W), torch.tensor(EXPECTED))


def test_a_call_keeps_no_array():
    arrays = [torch.tensor(X), W.copy(), torch.ones(4), torch.ones(6, 4)]
    st.linear(*arrays[:2], epilogue=lambda y: y * arrays[2], out=arrays[3])
    references = list(map(weakref.ref, arrays))
    arrays.clear()
    assert [reference() for reference in references] == [None] * 4


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_parameters_are_taken_when_no_gradient_is_wanted(device, mode):
    layer = torch.nn.Linear(8, 4, device=device)
    with mode():
        x, out = torch.tensor(X, device=device), torch.empty(6, 4, device=device)
        torch.testing.assert_close(st.linear(x, layer.weight, layer.bias, out=out), layer(x))
        assert type(st.linear(layer.weight, x)) is torch.Tensor


@pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning")
def test_a_forward_gradient_is_not_dropped():
    x, w, one = torch.tensor(X), torch.tensor(W), torch.tensor(1.0)
    with forward_ad.dual_level():
        with pytest.raises(ValueError, match="linear: x requires a gradient"):
            st.linear(forward_ad.make_dual(x, x), w)
        with pytest.raises(ValueError, match="an operand requires a gradient"):
            st.linear(x, w, epilogue=lambda y: y * forward_ad.make_dual(one, one))
        np.testing.assert_array_equal(st.linear(x, w), EXPECTED)


@pytest.mark.filterwarnings("ignore:.*torch.jit.*")
@pytest.mark.parametrize("trace", [jit_trace, lambda f, example: make_fx(f)(*example)])
def test_a_tracer_that_would_miss_the_call_is_sent_to_the_operators(trace):
    importlib.import_module("sateen.torch")
    x, w = torch.tensor(X), torch.tensor(W)
    with pytest.raises(TypeError, match=r"linear: x is being traced .* torch\.ops\.sateen"):
        trace(lambda x, w: st.linear(x, w), (x, w))
    traced = trace(lambda x, w: torch.ops.sateen.linear(x, w), (x, w))
    np.testing.assert_array_equal(traced(2 * x, w), 2 * EXPECTED)


def test_autograd_notices_that_out_was_overwritten():
    out = torch.ones(6, 4)
    loss = (torch.ones(4, requires_grad=True) * out).sum()
    st.linear(torch.tensor(X), torch.tensor(W), out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.gpu
def test_pinned_memory_is_the_cpu():
    x = torch.tensor(X).pin_memory()
    assert torch.equal(st.linear(x, W), torch.tensor(EXPECTED))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_cupy_types(cupy, dtype):
    if dtype is ml_dtypes.bfloat16:
        pytest.importorskip("cupy", minversion="14")
    x, w = cupy.asarray(X.astype(dtype)), cupy.asarray(W.astype(dtype))
    for weight in (w, st.pack(w)):
        result = st.linear(x[::-1], weight)
        assert (type(result), result.dtype, result.device) == (cupy.ndarray, dtype, x.device)
        np.testing.assert_array_equal(result.get().astype(np.float32), EXPECTED[::-1])


@pytest.mark.gpu
def test_cupy_array_on_the_left(cupy):
    c = cupy.asarray(W[:, 0])
    result = st.linear(cupy.asarray(X), cupy.asarray(W), epilogue=lambda y: (c - y) * (c < y))
    np.testing.assert_array_equal(result.get(), (W[:, 0] - EXPECTED) * (W[:, 0] < EXPECTED))


@pytest.mark.gpu
def test_cupy_stream_and_graph(cupy):
    x, w = cupy.asarray(X), st.pack(cupy.asarray(W))
    out = st.linear(x, w)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        st.linear(x, w, out=out)
        graph = stream.end_capture()
        x *= 2
        graph.launch(stream)
        del w
        np.testing.assert_array_equal(out.get(), 2 * EXPECTED)


@pytest.mark.gpu
def test_a_packed_gpu_weight_stays_with_its_framework(cupy):
    with pytest.raises(TypeError, match=r"packed from a CuPy array.*pack a PyTorch array"):
        st.linear(torch.tensor(X, device="cuda"), st.pack(cupy.asarray(W)))
