"""Keeps traces on disk for later processes.

torch.compile's guards compare functions and classes by identity, and skip much that seldom changes
within a process, such as methods. So a trace is saved with a fingerprint of all that tracing read,
and is used only where that comes out the same.
"""

from __future__ import annotations

import builtins
import contextlib
import enum
import functools
import hashlib
import io
import os
import pickle
import sys
import tempfile
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

import sateen
from sateen.torch import _private as private
from sateen.torch._optimize.backend import FIRST_FRAME, Backend

_MOST_ENTRIES = 16  # for one key
_DIGEST_BYTES = 32
_PLAIN = (
    *(type(None), type(...), bool, int, float, complex, str, bytes, range),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format),
)
_NATIVE = (types.BuiltinFunctionType, types.MethodDescriptorType, types.WrapperDescriptorType)
_CODE = (
    *("code", "consts", "names", "varnames", "freevars", "cellvars", "flags", "exceptiontable"),
    *("argcount", "posonlyargcount", "kwonlyargcount"),
)
# Tracing takes the answers of these modules for constants.
_OF_THE_PROCESS = (
    *("os.", "posix.", "importlib.", "torch.distributed.", "torch.cuda.", "torch.accelerator."),
    "torch.backends.",
)
# Lowering runs their functions, whose own calls tracing does not see.
_LOWERED = torch, torch.functional, torch.nn.functional


def compile_and_keep(
    function: Callable[..., Any], backend: Backend, options: dict[str, Any]
) -> Callable[..., Any]:
    """Gives what torch.compile would."""
    settings = options["conv_algorithm"] == "gemm", bool(options["cuda_graphs"])
    build = functools.partial(backend.compile_lowered, settings=settings, leads=True)
    used: set[Path] = set()  # each only once, so that torch.compile's limit on graphs is reached

    def convert(trace: Callable[[Any], Any], frame: Any) -> Any:
        if not frame.f_code.co_name.startswith(FIRST_FRAME):
            return trace(None)
        with contextlib.suppress(Exception):
            for path in (x for x in _entries(_stem(frame)) if x not in used):
                with contextlib.suppress(Exception):
                    if restored := _load(path, frame, build):
                        used.add(path)
                        return restored
        with contextlib.closing(_Recording(backend)) as recording:
            converted = trace(recording.note_guards)
        try:
            used.add(_save(recording, frame, converted))
        except Exception as error:
            backend.warn_once(f"Sateen cannot keep this trace for later processes: {error}")
        return converted

    return private.compile_through(convert, function, functools.partial(backend, options=options))


class _Recording:
    """Follows the tracing of one frame, which no failure to record it may disturb."""

    def __init__(self, backend: Backend) -> None:
        self.trace: private.Trace | None = None
        self.traced: list[types.CodeType] = []
        self.fault = (
            "its graph breaks, or has a tensor subclass, a checkpoint or an operator that is not "
            "one of torch's plain functions; TORCH_LOGS=graph_breaks,graph_code shows which"
        )
        self._backend, backend.on_lowering = backend, self._note_graph

    def _note_graph(self, aten: torch.fx.GraphModule) -> None:
        try:
            self.trace = private.Trace(aten)
        except Exception as error:
            self.trace, self.fault = None, str(error)

    def note_guards(self, _: object) -> None:
        try:
            self.traced = self.trace.take_guards() if self.trace else []
        except Exception as error:
            self.fault = str(error)

    def close(self) -> None:
        self._backend.on_lowering = None


def _load(path: Path, frame: Any, build: Callable[..., Any]) -> Any:
    with path.open("rb") as file:
        _require_private(os.fstat(file.fileno()), path)
        checksum, content = file.read(_DIGEST_BYTES), file.read()
    if checksum != _digest(path.name.encode() + content):
        return None
    trace, expected = pickle.loads(content)
    same = all(a == b for a, b in zip(_Fingerprint().of_call(trace, frame), expected, strict=True))
    return same and trace.restore(frame, build)


def _save(recording: _Recording, frame: Any, converted: Any) -> Path:
    trace, fingerprint = recording.trace, _Fingerprint()
    if trace is None or not recording.traced:
        raise ValueError(recording.fault)
    trace.take_code(frame, converted)
    expected = [*fingerprint.of_call(trace, frame)]
    for code in recording.traced:
        if not (id(code) in fingerprint.met or code is frame.f_code or private.is_polyfill(code)):
            raise ValueError(f"a change of {code.co_qualname} would go unnoticed")
    stem, pickled = _stem(frame), io.BytesIO()
    private.TracePickler(pickled).dump((trace, expected))
    path = stem.with_suffix("." + _digest(b"".join(expected)).hex())
    with tempfile.TemporaryDirectory(dir=stem.parent) as folder:
        draft = Path(folder, "draft")
        draft.touch(0o600)
        draft.write_bytes(_digest(path.name.encode() + pickled.getvalue()) + pickled.getvalue())
        draft.replace(path)
    for old in _entries(stem)[_MOST_ENTRIES:]:
        old.unlink(missing_ok=True)
    return path


def _entries(stem: Path) -> list[Path]:
    return sorted(stem.parent.glob(f"{stem.name}.*"), key=os.path.getmtime, reverse=True)


def _stem(frame: Any) -> Path:
    """The start of the paths of the entries that may fit the call."""
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    folder = Path(
        os.environ.get("SATEEN_CACHE_DIR") or Path(base, "sateen"), f"traces-{os.getuid()}"
    )
    folder.mkdir(0o700, parents=True, exist_ok=True)
    _require_private(folder.lstat(), folder)
    model, keywords = frame.f_locals["model"], [*frame.f_locals["kwargs"]]
    weights = [(x.shape, x.dtype, x.device) for x in model.parameters()]
    key = _versions(), private.tracing_settings(), type(model).__name__, weights, keywords
    return folder / _Fingerprint().of(key).hex()


def _require_private(status: os.stat_result, path: Path) -> None:
    """An entry is code, so nobody else may have written it."""
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise PermissionError(f"{path} must be yours, with no access for others")


@functools.cache
def _versions() -> tuple[Any, ...]:
    sources = [x.read_bytes() for x in sorted(Path(private.__file__).parent.rglob("*.py"))]
    ours = sateen.__version__, _digest(b"".join(sources))
    return sys.version, str(torch.__version__), torch.version.git_version, *ours


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()


class _Fingerprint:
    """Describes objects in terms that hold in any process, and which of them are the same."""

    def __init__(self) -> None:
        self.met: dict[int, tuple[int, Any]] = {}
        """The number of each, by its id. It is kept alive so that no other gets that id."""

    def of_call(self, trace: private.Trace, frame: Any) -> Iterator[bytes]:
        for value, exact, sizes in trace.read(frame):
            named = isinstance(value, types.FunctionType | types.BuiltinFunctionType)
            home = (value if named else type(value)).__module__
            if f"{home}.".startswith(_OF_THE_PROCESS):
                raise ValueError(f"the model asks {home} about the process")
            yield self.of(value, exact) + repr(sizes).encode()
        functions = [x for module in _LOWERED for x in vars(module).items() if callable(x[1])]
        yield self.of([torch.Tensor, *(x for x in functions if not isinstance(x[1], type))])

    def of(self, value: Any, exact: bool = False) -> bytes:
        return _digest(repr(self._terms(value, exact)).encode())

    def _terms(self, x: Any, exact: bool = False) -> Any:
        """Unless `exact`, a mapping's values and an instance's attributes are left out, since
        tracing reads each by itself. With it, what cannot be described in full is refused.
        """
        kind = type(x)
        if kind in _PLAIN:
            return x
        if isinstance(x, tuple | list):
            return self._terms(kind), [self._terms(each, exact) for each in x]
        if isinstance(x, set | frozenset):
            return self._terms(kind), sorted(_Fingerprint().of(each, exact) for each in x)
        if isinstance(x, types.MethodType):
            return "method", self._terms((x.__func__, x.__self__), exact)
        if isinstance(x, _NATIVE):
            owner = getattr(x, "__self__", None)
            return getattr(x, "__module__", None), x.__qualname__, self._terms(owner)
        is_new = id(x) not in self.met
        number = self.met.setdefault(id(x), (len(self.met), x))[0]
        if isinstance(x, type | types.FunctionType | types.CodeType | types.ModuleType):
            return number, is_new and self._terms(_definition(x))
        if isinstance(x, dict | types.MappingProxyType):
            parts: Any = [*x.items()] if exact else [*x]
        elif isinstance(x, enum.Enum):
            parts = x.name, x.value
        elif isinstance(x, staticmethod | classmethod):
            parts = x.__func__
        elif private.is_operator(x):
            parts = str(x)
        elif isinstance(x, property):
            parts = x.fget, x.fset
        elif isinstance(x, functools.partial):
            parts = x.func, x.args, [*x.keywords.items()]
        elif exact and kind is not object:
            raise ValueError(f"it depends on the identity of a {kind.__name__}")
        elif isinstance(x, torch.Tensor):
            memory = self.met.setdefault(private.storage_of(x), (len(self.met), x))[0]
            parts = x.dtype, x.device, x.ndim, x.requires_grad, private.dispatch_keys(x), memory
        else:
            parts = None
        return number, self._terms(kind), self._terms(parts, exact)


def _definition(x: Any) -> Any:
    if isinstance(x, types.ModuleType):
        return x.__name__
    if isinstance(x, types.CodeType):
        return [getattr(x, f"co_{name}") for name in _CODE]
    if isinstance(x, type):
        # Python adds these two when it first needs them.
        members = [y for y in vars(x).items() if y[0] not in ("__slotnames__", "__annotations__")]
        return x.__module__, x.__qualname__, x.__bases__, type(x), members
    if private.is_assumed_constant(x):
        raise ValueError(f"the result of {x.__qualname__} is assumed to be constant")
    cells = [each.cell_contents for each in x.__closure__ or () if each != types.CellType()]
    defaults = x.__defaults__, [*(x.__kwdefaults__ or {}).items()]
    # Tracing reads a builtin without noting that no global hides it.
    scope = x.__globals__.get("__name__"), sorted(x.__globals__.keys() & vars(builtins).keys())
    return scope, x.__qualname__, x.__code__, defaults, cells
