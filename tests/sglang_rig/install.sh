#!/usr/bin/env bash
# Puts SGLang for the CPU, this checkout and the test models under SGLANG_CPU_HOME. Safe to repeat.
# Needs x86-64 Linux, Python 3.11, g++, libssl-dev, 3.5 GB of disk, and a CPU wheel of torch that pip can find.
# With --older-versions it also fetches the older SGLang releases that the exhaustive tests try.
# With --without-kvstore it builds nothing in this checkout, so that other work can use the checkout meanwhile.
set -euo pipefail
rig=$(cd "$(dirname "$0")" && pwd)
home=$(realpath -m "${SGLANG_CPU_HOME:-$HOME/.cache/sglang-cpu}")
python=$home/venv/bin/python

if ! g++ -E -x c++ - <<<'#include <openssl/sha.h>' >/dev/null; then
  echo "HiCache compiles a hash extension. Install g++ and libssl-dev." >&2
  exit 1
fi

[ -x "$home/venv/bin/pip" ] || "${PYTHON:-python3}" -m venv "$home/venv"
"$python" -m pip install -q --no-deps -r "$rig/requirements.txt"
if [[ $("$python" -m pip show torch) != *"+cpu"* ]]; then
  echo "Got a CUDA build of torch. Point PIP_FIND_LINKS at a CPU wheel, delete $home/venv and retry." >&2
  exit 1
fi

PYTHONPATH=$rig/shim:$rig "$python" -m sglang_cpu_shim make_models "$home/models"

# A PD pair needs a transfer engine. It stays out of the venv, so that no other server can find it.
[ -d "$home/mooncake" ] || "$python" -m pip install -q --no-deps --target "$home/mooncake" mooncake-transfer-engine-non-cuda==0.3.13.post1

if [ "${1:-}" = --older-versions ]; then
  for version in 0.5.23 0.5.10; do
    [ -d "$home/sglang-$version" ] || "$python" -m pip install -q --no-deps --target "$home/sglang-$version" "sglang==$version" orjson==3.13.0
  done
fi

[ "${1:-}" != --without-kvstore ] || exit 0
# The constraints prove that installing kvstore changes nothing that SGLang's environment already has.
"$python" -m pip install -q --no-warn-conflicts -c "$rig/requirements.txt" -e "$rig/../..[test]"
echo "Ready: $python -m pytest -m sglang"
