"""`python -m tests.gpu.emulation LIBRARY -m MODULE ...` runs a module as on a bare GPU machine."""

import runpy
import sys

from tests.gpu.emulation.runtime import install

_, library, _, *sys.argv = sys.argv
sys.modules.update(dict.fromkeys(["mlflow", "optuna", "ray", "trocar"]))
install(library)
runpy.run_module(sys.argv[0], run_name="__main__")
