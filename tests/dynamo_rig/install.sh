#!/usr/bin/env bash
# Puts NVIDIA Dynamo's router under DYNAMO_ROUTER_HOME. Safe to repeat.
# Needs Linux, Python 3.10 or later, and 300 MB of disk.
set -euo pipefail
rig=$(cd "$(dirname "$0")" && pwd)
home=$(realpath -m "${DYNAMO_ROUTER_HOME:-$HOME/.cache/dynamo-router}")
python=$home/venv/bin/python

[ -x "$home/venv/bin/pip" ] || "${PYTHON:-python3}" -m venv "$home/venv"
"$python" -m pip install -q --no-deps --only-binary :all: -r "$rig/requirements.txt"
"$python" -c 'from dynamo._core import SelectionService'
echo "Ready: the SGLang rig's tests can now use Dynamo's router."
