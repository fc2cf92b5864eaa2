import enum
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from sateen._arrays import Adapter

version: str
max_rank: int

class DeviceError(RuntimeError): ...

class DType(enum.Enum):
    float32 = 0
    float16 = 1
    bfloat16 = 2
    bool = 3
    int32 = 4
    int64 = 5
    uint8 = 6

class View:
    @property
    def dtype(self) -> DType: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def gpu(self) -> int | None: ...

def from_dlpack(capsule: object, /) -> View: ...
def from_address(
    owner: object,
    address: int,
    dtype: DType,
    shape: tuple[int, ...],
    byte_strides: tuple[int, ...],
    gpu: int | None,
    read_only: bool,
    /,
) -> View: ...

class Node: ...

operations: dict[str, Callable[..., Node]]
reductions: dict[str, Callable[[Node, tuple[int, ...] | None, bool], Node]]

def product() -> Node: ...
def scalar(value: float, /) -> Node: ...
def load(view: View, /) -> Node: ...
def index(axis: int, /) -> Node: ...
def sparsify(x: Node, pattern: str, /) -> Node: ...
def chunk(x: Node, parts: int, /) -> list[Node]: ...

class Epilogue:
    def __init__(self, results: list[Node], /) -> None: ...
    def result_shapes(self, product: tuple[int, ...], /) -> list[tuple[int, ...]]: ...

class Packed:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def storage(self) -> list[Any]: ...

def pack(adapter: Adapter, stream: int, weight: View, /) -> Packed: ...

class Portable: ...

class Sparse:
    shape: tuple[int, ...]
    dtype: DType
    pattern: str
    constant: bool
    nbytes: int
    storage: list[Any]
    def to_dense(self, out: View, stream: int, /) -> None: ...
    def mask(self, out: View, stream: int, /) -> None: ...
    def read_back(self, stream: int, /) -> Portable: ...

def prune(
    adapter: Adapter, stream: int, dense: View, pattern: str, scores: View | None, /
) -> Sparse: ...
def from_dense(adapter: Adapter, stream: int, dense: View, pattern: str, /) -> Sparse: ...
def empty_sparse(
    adapter: Adapter, stream: int, shape: tuple[int, ...], dtype: DType, gpu: int | None, /
) -> Sparse: ...

class Codes:
    def arrays(self) -> tuple[bytearray, bytearray, bytearray | None, bytearray | None]: ...

Scheme: TypeAlias = tuple[str, int | None, bool, float | None]

class Quantized:
    shape: tuple[int, ...]
    dtype: DType
    pattern: str
    scheme: Scheme
    nbytes: int
    storage: list[object]
    def to_dense(self, out: View, stream: int, /) -> None: ...
    def read_back(self, stream: int, /) -> Codes: ...

def quantize(adapter: Adapter, stream: int, w: View | Sparse, scheme: Scheme, /) -> Quantized: ...
def from_parts(
    adapter: Adapter,
    stream: int,
    shape: tuple[int, ...],
    dtype: DType,
    views: tuple[View | None, ...],
    block_rows: int,
    two_of_four: bool,
    scheme: Scheme,
    /,
) -> Quantized: ...
def lay_out(
    adapter: Adapter, stream: int, tensor: Portable | Codes, gpu: int | None, /
) -> Sparse | Quantized: ...
def write_tensors(path: str, tensors: dict[str, Portable | Codes], /) -> None: ...
def read_tensors(path: str, /) -> dict[str, Portable | Codes]: ...

Weight: TypeAlias = View | Packed | Sparse | Quantized

class Explanation:
    kernel: str
    config: str
    candidates: list[str]
    steps: list[str]
    tuned: bool
    launches: int
    workspace_bytes: int
    microseconds: float

_LinearInputs: TypeAlias = tuple[View | Sparse, Weight, View | None]

def linear_of_rounded(
    inputs: _LinearInputs,
    out: View | tuple[View | Sparse, ...],
    epilogue: Epilogue,
    config: str,
    adapter: Adapter,
    stream: int,
    /,
) -> None: ...
def linear(
    inputs: _LinearInputs,
    out: View | tuple[View | Sparse, ...],
    epilogue: Epilogue,
    config: str,
    adapter: Adapter,
    stream: int,
    /,
) -> None: ...
def explain_linear(
    inputs: _LinearInputs,
    out: View | tuple[View | Sparse, ...],
    epilogue: Epilogue,
    config: str,
    adapter: Adapter,
    stream: int,
    /,
) -> Explanation: ...
def linear_shape(x: View | Sparse, weight: Weight, /) -> tuple[int, ...]: ...
def matmul(
    inputs: tuple[View, View],
    out: View | tuple[View | Sparse, ...],
    epilogue: Epilogue,
    config: str,
    adapter: Adapter,
    stream: int,
    /,
) -> None: ...
def explain_matmul(
    inputs: tuple[View, View],
    out: View | tuple[View | Sparse, ...],
    epilogue: Epilogue,
    config: str,
    adapter: Adapter,
    stream: int,
    /,
) -> Explanation: ...
def matmul_shape(a: View, b: View, /) -> tuple[int, ...]: ...

class Conv2d: ...
class Conv1d: ...
class ConvTranspose2d: ...

_Parameters = TypeVar("_Parameters")
_Result = TypeVar("_Result")
_Convolution: TypeAlias = Callable[
    [
        tuple[View, Weight, View | None, _Parameters],
        View | tuple[View, ...],
        Epilogue,
        str,
        Adapter,
        int,
    ],
    _Result,
]

conv2d: _Convolution[Conv2d, None]
explain_conv2d: _Convolution[Conv2d, Explanation]
conv1d: _Convolution[Conv1d, None]
explain_conv1d: _Convolution[Conv1d, Explanation]
conv_transpose2d: _Convolution[ConvTranspose2d, None]
explain_conv_transpose2d: _Convolution[ConvTranspose2d, Explanation]

def conv2d_parameters(values: tuple[object, ...], /) -> Conv2d: ...
def conv2d_shape(x: View, weight: Weight, conv: Conv2d, /) -> tuple[int, ...]: ...
def conv1d_parameters(values: tuple[object, ...], /) -> Conv1d: ...
def conv1d_shape(x: View, weight: Weight, conv: Conv1d, /) -> tuple[int, ...]: ...
def conv_transpose2d_parameters(values: tuple[object, ...], /) -> ConvTranspose2d: ...
def conv_transpose2d_shape(
    x: View, weight: Weight, conv: ConvTranspose2d, /
) -> tuple[int, ...]: ...
def is_channels_last(view: View, spatial_axes: int, /) -> bool | None: ...

_Inputs = TypeVar("_Inputs")
_Operation: TypeAlias = Callable[
    [_Inputs, View | tuple[View | Sparse, ...], Epilogue, str, Adapter, int], _Result
]
# q, k, v, mask, causal, key_lengths, scale
_AttentionInputs: TypeAlias = tuple[View, View, View, View | None, bool, View | None, float | None]
attention: _Operation[_AttentionInputs, None]
explain_attention: _Operation[_AttentionInputs, Explanation]
layer_norm: _Operation[tuple[View, View | None, View | None, float], None]
explain_layer_norm: _Operation[tuple[View, View | None, View | None, float], Explanation]
rms_norm: _Operation[tuple[View, View | None, float], None]
explain_rms_norm: _Operation[tuple[View, View | None, float], Explanation]

def attention_shape(
    q: tuple[int, ...], k: tuple[int, ...], v: tuple[int, ...], /
) -> tuple[int, ...]: ...

class GpuInfo:
    name: str
    architecture: int
    multiprocessors: int
    memory_bytes: int

class SystemInfo:
    version: str
    instruction_set: str
    threads: int
    gpus: list[GpuInfo]
    driver: str
    compiler: str
    gpu_usable: bool
    cache_directory: str
    cached_kernels: int
    cache_bytes: int

class KernelCounts:
    compiled: int
    read_from_disk: int

class Float32Precision(enum.Enum):
    ieee = 0
    tf32 = 1

def system_info() -> SystemInfo: ...
def kernel_counts() -> KernelCounts: ...
def prefer_huge_pages(view: View, /) -> None: ...
def set_num_threads(threads: int, /) -> None: ...
def num_threads() -> int: ...
def set_float32_precision(precision: Float32Precision, /) -> None: ...
def float32_precision() -> Float32Precision: ...
def add_nvrtc_directory(directory: str, /) -> None: ...

class TuningScope:
    def close(self) -> None: ...

class TuningStore:
    path: bytes
    entries: int
    damaged: int
    unsaved: int
    fault: bytes

class Costs:
    device: str
    kin: str
    constants: list[float]

def costs_in_use(gpu: bool) -> Costs: ...
def try_costs(
    constants: list[float], explain: Callable[[], object]
) -> list[list[tuple[str, float]]]: ...
def tuning_store() -> TuningStore: ...
def set_warning_handler(handler: Callable[[bytes], None], /) -> None: ...

_EngineInput: TypeAlias = tuple[str, str, tuple[int | str, ...], tuple[int, ...] | None]
_EngineStep: TypeAlias = tuple[str, str, str, tuple[str, ...], tuple[int, ...], bool, float]

class Engine:
    @staticmethod
    def make(
        graph: str,
        weights: dict[str, View],
        stream: int,
        patterns: dict[str, tuple[str, bool]],
        gpu: int | None,
        gemm: bool,
        /,
    ) -> Engine: ...
    @staticmethod
    def load(path: bytes, gpu: int | None, gemm: bool, /) -> Engine: ...
    def save(self, path: bytes, /) -> None: ...
    @property
    def gpu(self) -> int | None: ...
    @property
    def inputs(self) -> list[_EngineInput]: ...
    @property
    def outputs(self) -> list[str]: ...
    @property
    def sizes(self) -> list[tuple[str, int, int | None]]: ...
    def describe_outputs(self, inputs: list[View], /) -> list[tuple[tuple[int, ...], str]]: ...
    def run(self, inputs: list[View], outputs: list[View], stream: int, /) -> None: ...
    def update_weights(self, weights: dict[str, View], stream: int, /) -> None: ...
    def report(
        self, inputs: list[View], stream: int, /
    ) -> tuple[list[_EngineStep], int, int, int]: ...
    def tune(
        self, inputs: list[View], stream: int, progress: Callable[[int, int], object], /
    ) -> None: ...

class BorrowedWeight:
    def __init__(
        self, view: View, axes: tuple[int, ...], live: bool, pattern: tuple[str, bool] | None, /
    ) -> None: ...
    def note_copy(self) -> None: ...
    def is_current(self) -> bool: ...

# origins, operation, plan, gain, pattern, sparse
_StepPlan: TypeAlias = tuple[list[int], str, Explanation, float, str, bool, str]

class Runtime:
    def __init__(
        self,
        graph: str,
        weights: dict[str, BorrowedWeight],
        gpu: int | None,
        gemm: bool,
        cuda_graphs: bool,
        tf32_products: bool,
        tf32_convolutions: bool,
        /,
    ) -> None: ...
    def describe_outputs(self, inputs: list[View], /) -> list[tuple[tuple[int, ...], str]]: ...
    def run(self, inputs: list[View], outputs: list[View], stream: int, /) -> tuple[int, bool]: ...
    def run_in_capture(
        self, inputs: list[View], outputs: list[View], stream: int, adapter: Adapter, /
    ) -> tuple[int, bool] | None: ...
    def plans(self, shapes: int, /) -> list[_StepPlan]: ...
    def times(self, inputs: list[View], stream: int, /) -> list[float]: ...
    def tune(
        self, inputs: list[View], stream: int, progress: Callable[[int, int], object], /
    ) -> None: ...

class Snapshot:
    def __init__(self, objects: list[Any], blocks: list[int], /) -> None: ...
    def matches(self, objects: list[Any], /) -> bool: ...
