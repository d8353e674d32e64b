"""Deployment files pass their own tools, and the commands in them work. tests/vm runs the units under systemd."""

import configparser
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from kvstore_proto.settings import BackendSettings, NodeSettings, load
from kvstore_proto.settings.sizes import parse_size
from kvstore_server.node.core.disk.geometry import Geometry
from tests.support import CHECKOUT, needs
from tests.support.cluster import Daemon, run_program
from tests.support.pages import chain, get, put

pytestmark = pytest.mark.slow
MANIFESTS = sorted(CHECKOUT.glob("configs/kubernetes/*.yaml"))
UNITS = sorted(CHECKOUT.glob("configs/systemd/*.service"))
ENGINES = ["sglang", "sglang-ascend"]
IMAGES_VARIABLES = {"KVSTORE_STATE_DIR": "/var/lib/kvstore", "KVSTORE_SOCKET_DIR": "/run/kvstore"}


def workloads():
    """Each one's spec, its pod's and its container's, by the container's name."""
    found = {}
    for document in (document for path in MANIFESTS for document in yaml.safe_load_all(path.read_text())):
        spec = document.get("spec", {})
        pod = spec.get("template", {"spec": spec})["spec"]
        found |= {container["name"]: (spec, pod, container) for container in pod.get("containers", [])}
    return found


def compose_services():
    return yaml.safe_load((CHECKOUT / "docker/compose.yaml").read_text())["services"]


def settings_of(command):
    run = run_program(*command, "--check", env=IMAGES_VARIABLES | {"KVSTORE_TOKEN": "secret"})
    assert (run.returncode, run.stderr) == (0, "")
    return json.loads(run.stdout)


def mounted_at(folder, pod, container):
    """The volume that the container sees, whole, at this folder."""
    (mount,) = (mount for mount in container["volumeMounts"] if mount["mountPath"] == folder)
    assert "subPath" not in mount
    (volume,) = (volume for volume in pod["volumes"] if volume["name"] == mount["name"])
    return volume


def test_kubernetes_manifests_fit_the_schema():
    needs((Path(sys.executable).parent / "kubernetes-validate").exists(), "pip install kubernetes-validate")
    run = run_program("kubernetes-validate", "--strict", *MANIFESTS)
    assert run.returncode == 0 and run.stdout.count("passed for") == 7, run.stdout


def test_the_services_commands_are_valid_and_need_the_token():
    for container in (workloads()["meta"][2], compose_services()["meta"]):
        settings_of(container["command"])
        assert run_program(*container["command"], "--check", env={"KVSTORE_TOKEN": ""}).returncode == 2


def test_each_node_of_the_compose_file_has_a_keeper_of_its_own():
    folders = {"kvstore-keeper": [], "kvstore-node": []}
    for service in compose_services().values():
        if (program := service.get("command", [None])[0]) in folders:
            settings = settings_of(service["command"])
            assert settings.get("use_keeper", True) and "sockets:/run/kvstore" in service["volumes"]
            folders[program].append(settings["socket_dir"])
    assert sorted(folders["kvstore-keeper"]) == sorted(folders["kvstore-node"]) == ["/run/kvstore/1", "/run/kvstore/2"]


def test_in_kubernetes_nodes_roll_while_their_keepers_stay():
    keeper, node, engine = (workloads()[name] for name in ("keeper", "node", "sglang"))
    assert [each[0]["updateStrategy"]["type"] for each in (keeper, node)] == ["OnDelete", "RollingUpdate"]
    of_keeper, of_node = (settings_of(each[2]["command"]) for each in (keeper, node))
    assert of_node["use_keeper"] and of_node["socket_dir"] == of_keeper["socket_dir"]
    assert (
        len({mounted_at(of_node["socket_dir"], *each[1:])["hostPath"]["path"] for each in (keeper, node, engine)}) == 1
    )
    assert parse_size(keeper[2]["resources"]["limits"]["memory"] + "B") > 1.05 * parse_size(of_keeper["dram_size"])


@pytest.mark.parametrize("name", ["meta", "node", *ENGINES])
def test_in_kubernetes_the_token_is_a_file_that_follows_its_secret(name):
    _, pod, container = workloads()[name]
    variables = {each["name"]: each.get("value") for each in container["env"]}
    path = Path(variables["KVSTORE_TOKEN_FILE"])
    secret = yaml.safe_load((CHECKOUT / "configs/kubernetes/token.yaml").read_text())
    assert mounted_at(str(path.parent), pod, container)["secret"]["secretName"] == secret["metadata"]["name"]
    assert path.name in secret["stringData"] and "KVSTORE_TOKEN" not in variables


def test_each_nodes_disk_is_on_a_volume_and_its_staging_memory_is_within_its_limit():
    def disk_of(variables, limit):
        settings = load(
            NodeSettings, overrides={key: variables[f"KVSTORE_{key.upper()}"] for key in ("disk_dir", "disk_size")}
        )
        assert Geometry.of(settings.disk_size, len(settings.disk_dir)).staging_bytes <= parse_size(limit + "B") / 2
        return settings.disk_dir

    _, pod, node = workloads()["node"]
    for folder in disk_of(
        {each["name"]: each.get("value") for each in node["env"]}, node["resources"]["limits"]["memory"]
    ):
        assert "hostPath" in mounted_at(str(folder.parent), pod, node)
    nodes = [service for name, service in compose_services().items() if name.startswith("node")]
    folders = [folder for node in nodes for folder in disk_of(node["environment"], node["mem_limit"])]
    assert len(set(folders)) == 2 and all(
        f"disks:{folder.parent}" in node["volumes"] for folder, node in zip(folders, nodes)
    )


def test_keepers_and_nodes_run_on_the_same_chosen_hosts_whatever_their_taints():
    keeper, node = (workloads()[name][1] for name in ("keeper", "node"))
    assert keeper["nodeSelector"] == node["nodeSelector"] != {}
    assert all({"operator": "Exists", "effect": "NoSchedule"} in pod["tolerations"] for pod in (keeper, node))


def test_the_scrape_annotations_lead_to_the_services_metrics(cluster):
    spec, _, container = workloads()["meta"]
    notes = spec["template"]["metadata"]["annotations"]
    assert notes["prometheus.io/scrape"] == "true"
    assert settings_of(container["command"])["metrics_url"].endswith(f"0.0.0.0:{notes['prometheus.io/port']}")
    assert "kvstore_leader" in cluster.start().meta.http(notes["prometheus.io/path"])[1]


def test_engines_join_the_group_that_owns_the_nodes_sockets():
    dockerfile = (CHECKOUT / "docker/Dockerfile").read_text()
    group = int(re.search(r"groupadd --gid (\d+) kvstore && useradd .*--gid \1 kvstore", dockerfile)[1])
    assert compose_services()["sglang"]["group_add"] == [str(group)]
    assert workloads()["node"][2]["securityContext"]["runAsGroup"] == group
    assert all(workloads()[name][1]["securityContext"]["supplementalGroups"] == [group] for name in ENGINES)


@pytest.mark.parametrize("name", ENGINES)
def test_an_engine_tolerates_its_accelerators_taint_sees_the_nodes_sockets_and_has_a_valid_extra_config(name):
    _, pod, engine = workloads()[name]
    assert {each["key"] for each in pod["tolerations"]} == set(engine["resources"]["limits"])
    assert mounted_at("/run/kvstore", pod, engine) == mounted_at("/run/kvstore", *workloads()["node"][1:])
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
    shutil.copy(CHECKOUT / "configs" / Path(command[2]).name, tmp_path)
    settings_of(command)


@pytest.mark.parametrize("path", UNITS, ids=lambda unit: unit.stem)
def test_systemd_never_gives_up_on_a_failure_that_may_pass_and_never_repeats_one_that_cannot(path):
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(path)
    service = unit["Service"]
    assert 5 * service.getfloat("RestartSec") > 10  # By default it gives up after five starts in 10 s.
    assert "--supervised" in service["ExecStart"].split() and service["RestartPreventExitStatus"] == "2"


def test_under_systemd_a_node_and_its_keeper_stop_without_harm_to_each_other():
    for name in ("keeper", "node"):
        unit = configparser.ConfigParser(interpolation=None)
        unit.read(CHECKOUT / f"configs/systemd/kvstore-{name}.service")
        assert not {"requires", "bindsto", "partof"} & set(unit["Unit"])
        assert unit["Service"]["RuntimeDirectoryPreserve"] == "yes"


def command_of_unit(name):
    text = (CHECKOUT / f"configs/systemd/kvstore-{name}.service").read_text()
    return shlex.split(text.partition("ExecStart=")[2].splitlines()[0])


@pytest.mark.parametrize(
    "command_of",
    [
        command_of_unit,
        lambda role: compose_services()[f"{role}1"]["command"],
        lambda role: workloads()[role][2]["command"],
    ],
    ids=["systemd", "compose", "kubernetes"],
)
def test_a_node_that_is_started_as_the_files_say_restarts_with_its_pages(cluster, command_of):
    def daemon(role, **overrides):
        program, *words = command_of(role)
        words = [word.replace("/run/kvstore", folder).replace("/etc/kvstore", folder) for word in words]
        command, log_path = [Path(sys.executable).parent / Path(program).name, *words], cluster.folder / f"{role}.log"
        return cluster.adopt(Daemon(role, overrides, log_path, env={"KVSTORE_SOCKET_DIR": folder}, program=command))

    folder, keys = str(cluster.folder), chain("kept", 8)
    Path(folder, "node.json").write_text(json.dumps({"meta_service_url": cluster.url, "node_name": "host"}))
    daemon("keeper", dram_size="8MB", pin="off").spawn()
    node = daemon("node", meta_service_url=cluster.url, metrics_url="off").spawn()
    cluster.start().await_nodes([node])
    assert all(put(cluster.client(), keys))
    cluster.await_nodes([node.restart()])
    assert all(get(cluster.client(), keys))
