"""Engine files and ONNX files, which need no PyTorch."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence

import sateen as st
from sateen.cli._errors import CommandError, require

ENGINE_SUFFIXES = ".sateen", ".engine"
_SUFFIXES = ".onnx", *ENGINE_SUFFIXES


def names_a_file(model: str) -> bool:
    """Else it names a folder or a pretrained model."""
    return os.path.isfile(model) or (model.endswith(_SUFFIXES) and not os.path.isdir(model))


def is_onnx(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            start = file.read(9)
    except FileNotFoundError:
        raise CommandError(f"there is no file {path}; check the path") from None
    except OSError as error:
        raise CommandError(f"cannot read {path} ({error.strerror}); name a file") from None
    # An engine file has its header's length and then JSON; ONNX begins with the tag of its version.
    return start[8:] != b"{" and (path.endswith(".onnx") or start.startswith(b"\x08"))


def open_engine(path: str, device: str, dtype: str | None) -> st.Engine:
    with explained():
        if is_onnx(path):
            require("onnx", "onnx")
            return st.Engine.from_onnx(path, device=device, dtype=dtype)
        if dtype is not None:
            raise CommandError("an engine file keeps its types; give --dtype to `sateen build`")
        return st.Engine.load(path, device=device)


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """The engine's own messages name the cause, so they need no traceback."""
    try:
        yield
    except (IndexError, OSError, TypeError, ValueError) as error:
        message = str(error)
        for caller in ("Engine.from_onnx: ", "Engine.load: ", "engine: ", "build: "):
            message = message.removeprefix(caller)
        raise CommandError(message) from None
    except MemoryError:
        raise CommandError("the model does not fit in memory at these sizes; lower them") from None


def show(label: str, *lines: str) -> None:
    print(f"{label:<12}" + f"\n{'':<12}".join(lines), flush=True)


def signature(name: str, dtype: object, shape: Sequence[int | str]) -> str:
    return f"{name}: {dtype}[{', '.join(map(str, shape))}]"


def show_interface(engine: st.Engine) -> None:
    show("Inputs", *(signature(each.name, each.dtype, each.shape) for each in engine.inputs))
    show("Outputs", *engine.outputs)
    bounds = [
        f"{name}: {least} " + ("or more" if most is None else f"to {most}")
        for name, (least, most) in engine.sizes.items()
    ]
    show("Sizes", *bounds or ["all fixed"])
