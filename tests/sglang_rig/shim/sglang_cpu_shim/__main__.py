"""python -m sglang_cpu_shim MODULE [ARGS], for tools that import transformers before any entry point is read."""

import runpy
import sys

from sglang_cpu_shim import prepare_imports

prepare_imports()
runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
