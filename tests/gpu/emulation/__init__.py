"""An emulated CUDA device, which computes on the CPU and is as strict as a real one about devices.

It changes PyTorch for good, so it runs only in a process of its own; see `__main__.py`.
"""

import subprocess
from importlib.util import find_spec
from pathlib import Path


def compile_guard(folder):
    """Build the library that replaces the C++ side of CUDA."""
    torch, library = Path(find_spec("torch").origin).parent, folder / "guard.so"
    source = Path(__file__).with_name("guard.cpp")
    paths = [f"-I{torch}/include", f"-L{torch}/lib", "-lc10", "-ltorch_cpu"]
    subprocess.run(
        ["g++", "-std=c++20", "-shared", "-fPIC", source, *paths, "-o", library], check=True
    )
    return library
