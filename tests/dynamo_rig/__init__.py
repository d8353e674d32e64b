"""NVIDIA Dynamo's real router, which needs no GPU, etcd or NATS. `install.sh` sets it up."""

import os
from pathlib import Path

HOME = Path(os.environ.get("DYNAMO_ROUTER_HOME", "~/.cache/dynamo-router")).expanduser()
PYTHON = HOME / "venv/bin/python"
HOW_TO_RUN = "run tests/dynamo_rig/install.sh"


def is_installed():
    return any(HOME.glob("venv/lib/*/site-packages/dynamo"))
