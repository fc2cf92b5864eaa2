"""Process-wide settings, and what the library finds on this machine."""

import operator
import os
import sys
from dataclasses import dataclass
from typing import Literal

from sateen import _core
from sateen._arrays.adapter import follow_pytorchs_threads
from sateen._records import copy_record

# Where NVIDIA's wheels put NVRTC, for CUDA 13 and for CUDA 12.
_NVRTC_FOLDERS = ("nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib")


@dataclass(frozen=True)
class GpuInfo:
    """One CUDA device."""

    name: str
    architecture: int
    """90 for compute capability 9.0."""
    multiprocessors: int
    memory_bytes: int


@dataclass(frozen=True)
class SystemInfo:
    """The processors, the compiler and the kernel cache."""

    version: str
    instruction_set: str
    """The SIMD target of the CPU kernels, such as "AVX2"."""
    threads: int
    gpus: list[GpuInfo]
    driver: str
    """The CUDA version that the driver supports, such as "13.0"; else why there is none."""
    compiler: str
    """NVRTC's version and path; else why it cannot be used."""
    gpu_usable: bool
    """Whether there is a GPU, a driver and a compiler that fit each other."""
    cache_directory: str
    cached_kernels: int
    cache_bytes: int


@dataclass(frozen=True)
class KernelCounts:
    """Where this process got its GPU kernels."""

    compiled: int
    read_from_disk: int


def system_info() -> SystemInfo:
    """Describes this machine. A missing driver or compiler is reported in the fields."""
    info = _core.system_info()
    return copy_record(SystemInfo, info, gpus=[copy_record(GpuInfo, gpu) for gpu in info.gpus])


def kernel_counts() -> KernelCounts:
    """Counts the GPU kernels that this process has compiled or read from the disk cache."""
    return copy_record(KernelCounts, _core.kernel_counts())


def set_num_threads(threads: int) -> None:
    """Sets the threads of CPU calls; 0 restores the default, which follows OpenMP."""
    _core.set_num_threads(operator.index(threads))


def get_num_threads() -> int:
    """Returns the number of threads that a CPU call may use."""
    follow_pytorchs_threads()
    return _core.num_threads()


def set_float32_precision(precision: Literal["ieee", "tf32"]) -> None:
    """Chooses how every thread's float32 products are computed on a GPU; CPUs ignore it.

    "ieee", the default, keeps every bit of the inputs. "tf32" lets tensor cores round them to 11
    significant bits.
    """
    if precision not in ("ieee", "tf32"):
        raise ValueError(f"set_float32_precision: got {precision!r}; pass 'ieee' or 'tf32'")
    _core.set_float32_precision(_core.Float32Precision[precision])


def get_float32_precision() -> Literal["ieee", "tf32"]:
    """Returns what `set_float32_precision` has chosen."""
    return "tf32" if _core.float32_precision() is _core.Float32Precision.tf32 else "ieee"


def cmake_prefix() -> str:
    """Returns the folder of the package's C++ headers and library, for `CMAKE_PREFIX_PATH`."""
    return os.path.dirname(_core.__file__)


def add_nvrtc_packages() -> None:
    """Tells the library where pip or conda has put NVRTC, without importing or loading it."""
    for folder in _NVRTC_FOLDERS:
        # An empty entry is the working directory, from which no native code should be loaded.
        for root in filter(None, sys.path):
            directory = os.path.join(root, folder)
            if os.path.isdir(directory):
                _core.add_nvrtc_directory(directory)
    _core.add_nvrtc_directory(os.path.join(sys.prefix, "lib"))
