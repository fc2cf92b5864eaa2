"""Describes the machine of a run."""

from __future__ import annotations

import importlib.metadata
import platform
from pathlib import Path

import torch

import sateen as st


def describe_machine(device: str) -> dict[str, str]:
    """What a reader needs to compare this run with another."""
    info = st.system_info()
    if device == "cuda":
        machine = {"device": torch.cuda.get_device_name(), "driver": info.driver}
    else:
        machine = {"device": f"{_processor()}, {info.instruction_set}, {info.threads} threads"}
    machine["sateen"] = info.version
    for package in ("torch", "numpy", "onnxruntime", "ncnn") if device == "cpu" else ("torch",):
        try:
            machine[package] = importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            machine[package] = "not installed"
    return machine


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    for line in cpuinfo.read_text().splitlines() if cpuinfo.exists() else ():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()
