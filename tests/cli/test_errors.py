"""Bad input gets one clear line, a non-zero exit and no traceback."""

import json
import socket
from importlib.metadata import version

import pytest

from tests.support.cluster import run_program


def assert_one_line(run, cause):
    assert run.returncode in (1, 2) and not run.stdout
    assert cause in run.stderr and run.stderr.count("\n") == 1, run.stderr


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("kvstore-meta --config absent.json", "absent.json"),
        ("kvstore-meta --eviction-policy best", "hit_density"),
        ("kvstore-meta --meta-service-url tcp://0.0.0.0:5000 --check", "set KVSTORE_TOKEN"),
        ("kvstore-node --dram-siz 4GB", "--dram-size"),
        ("kvstore-node --dram-size lots", "'lots'"),
        ("kvstore-node --dram_size=lots", "'lots'"),
        ("kvstore-node --token-file absent --check", "cannot read token_file"),
        ("kvstore up --dram-size lots", "'lots'"),
        ("kvstore stats --since yesterday", "is not a length of time"),
        ("kvstore replay absent.jsonl", "cannot read absent.jsonl"),
        ("kvstore why", "give one of"),
        ("kvstore clear", "name one namespace"),
        ("kvstore bench --page-sizes 1", "--page-sizes"),
        ("kvstore doctor --hicache-size 30", "add --ranks"),
        ("kvstore verify --url localhost", "Write it as http://"),
    ],
)
def test_a_bad_setting_or_file(command, cause):
    assert_one_line(run_program(*command.split()), cause)


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", ["kvstore-meta --meta-service-url", "kvstore-node --data-url", "kvstore up --meta-service-url"]
)
def test_a_port_in_use(command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert_one_line(run_program(*command.split(), f"tcp://{address}"), f"{address}: Address already in use")


def test_no_cluster(cluster):
    assert_one_line(cluster.command("stats"), f"{cluster.url[6:]} (Connection refused). Start one with `kvstore up`")


def test_check_prints_the_settings_and_takes_no_memory_or_port(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        (tmp_path / "node.yaml").write_text(f"dram_size: 900TB\ndata_url: tcp://127.0.0.1:{taken.getsockname()[1]}\n")
        run = run_program("kvstore-node", "--config_path", tmp_path / "node.yaml", "--check")
    assert json.loads(run.stdout)["dram_size"] == "900TB"


@pytest.mark.parametrize("program", ["kvstore", "kvstore-meta", "kvstore-node"])
def test_version(program):
    assert run_program(program, "--version").stdout == f"{program} {version('hicache-kvstore')}\n"
