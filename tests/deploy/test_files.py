"""Deployment files pass their own tools, and the daemons accept the commands in them. Nothing here starts them."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from kvstore_proto.settings import BackendSettings, load
from tests.support import CHECKOUT, needs
from tests.support.cluster import run_program

pytestmark = pytest.mark.slow
MANIFESTS = sorted(CHECKOUT.glob("configs/kubernetes/*.yaml"))
UNITS = sorted(CHECKOUT.glob("configs/systemd/*.service"))
IMAGES_VARIABLES = {"KVSTORE_STATE_DIR": "/var/lib/kvstore", "KVSTORE_SOCKET_DIR": "/run/kvstore"}


def containers():
    for document in (document for path in MANIFESTS for document in yaml.safe_load_all(path.read_text())):
        spec = document.get("spec", {})
        yield from spec.get("template", {"spec": spec})["spec"].get("containers", [])


def test_kubernetes_manifests_fit_the_schema():
    needs((Path(sys.executable).parent / "kubernetes-validate").exists(), "pip install kubernetes-validate")
    run = run_program("kubernetes-validate", "--strict", *MANIFESTS)
    assert run.returncode == 0 and run.stdout.count("passed for") == 5, run.stdout


def test_containers_commands_are_valid_and_need_the_token():
    services = yaml.safe_load((CHECKOUT / "docker/compose.yaml").read_text())["services"].values()
    commands = [each["command"] for each in [*containers(), *services] if each.get("image") == "kvstore"]
    assert len(commands) == 5
    for command in commands:
        run = run_program(*command, "--check", env=IMAGES_VARIABLES | {"KVSTORE_TOKEN": "secret"})
        assert (run.returncode, run.stderr) == (0, "")
    assert run_program(*commands[0], "--check", env={"KVSTORE_TOKEN": ""}).returncode == 2
    (engine,) = (each for each in containers() if each["name"] == "sglang")
    assert load(BackendSettings, overrides=json.loads(engine["args"][-1].partition("=")[2])).attach == "background"


@pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.stem)
def test_systemd_units(unit, tmp_path):
    needs(shutil.which("systemd-analyze"), "install systemd")
    text = (
        unit.read_text()
        .replace("/opt/kvstore/bin", str(Path(sys.executable).parent))
        .replace("/etc/kvstore", str(tmp_path))
    )
    (tmp_path / unit.name).write_text(text)
    verdict = subprocess.run(["systemd-analyze", "verify", tmp_path / unit.name], capture_output=True, text=True)
    assert verdict.returncode == 0 and unit.name not in verdict.stderr, verdict.stderr
    command = shlex.split(text.partition("ExecStart=")[2].splitlines()[0])
    Path(command[2]).write_text("{}")
    assert run_program(*command, "--check").returncode == 0
