"""The docs' commands run, their links lead somewhere, and the messages that they quote exist."""

import ctypes
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from kvstore_cli.sglang.page_keys import page_keys
from kvstore_client.parts import Batch, Namespace, Part
from kvstore_client.session import Session
from tests.support import CHECKOUT, wait_until
from tests.support.cluster import Cluster, run_program

PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
TEXT = "\n".join(page.read_text() for page in PAGES)
LINES = [
    line for block in re.findall(r"```sh\n(.*?)```", TEXT, re.S) for line in block.replace("\\\n", "").splitlines()
]
COMMANDS = [shlex.split(line, comments=True) for line in LINES if line.startswith("kvstore")]
# The example in client.md needs torch, so tests/client/test_tensors.py runs it.
CLIENT_EXAMPLE, ROUTER_EXAMPLE = re.findall(r"```python\n(?!import torch)(.*?)```", TEXT, re.S)
TESTED_ELSEWHERE = ("up", "demo", "bench", "verify", "--prompt")  # They need SGLang, a fixed port, or much time.


@pytest.mark.slow
def test_commands(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("meta.json").write_text("{}")
    Path("trace.jsonl").write_text('{"hash_ids": [1, 2, 3]}\n' * 2)
    session = Session(cluster.start("8MB").settings, "engine", 0)
    cluster.callback(session.close)
    session.lookup(Namespace("my-model", page_tokens=4), ["k"], [Part()])
    env = {"KVSTORE_META_SERVICE_URL": cluster.url}
    runnable = [command for command in COMMANDS if not set(command) & set(TESTED_ELSEWHERE)]
    assert len(runnable) > 10
    for command in runnable:
        if command[0] != "kvstore":
            run = run_program(*command, "--check", env=env | {"KVSTORE_TOKEN": "secret"})
        else:
            assert "://" not in " ".join(command)
            run = run_program(*command, *["--count", "1"] * ("top" in command), input="y\n", env=env)
        is_too_small_a_host = "--hicache-size" in command and "Budget" in run.stdout
        assert run.returncode == 0 or is_too_small_a_host, (command, run.stderr)


@pytest.mark.slow
def test_the_samples_have_the_headings_that_the_commands_print_today(tmp_path):
    def headings(folder):
        samples = re.findall(r"(?s)<!-- sample.*?<!-- end", "".join(map(Path.read_text, sorted(folder.glob("*.md")))))
        firsts = [block.splitlines()[0] for sample in samples for block in sample.split("```")[1].split("\n\n")]
        return [re.findall("[A-Za-z]{4,}", line) for line in firsts if not line.startswith("Advice")]

    shutil.copytree(CHECKOUT / "docs", copy := tmp_path / "docs")
    subprocess.run([sys.executable, CHECKOUT / "scripts/generate-samples", copy], check=True)
    assert headings(copy) == headings(CHECKOUT / "docs") and len(headings(copy)) > 10


@pytest.mark.slow
def test_the_python_example(cluster):
    assert cluster.start("8MB").run_script(CLIENT_EXAMPLE.replace("tcp://127.0.0.1:5000", cluster.url)) == ""


def test_the_example_router_goes_where_the_prefix_is_unless_that_host_is_busy(capsys, monkeypatch):
    monkeypatch.setenv("no_grpc_proxy", "127.0.0.1")
    with Cluster(token="the cluster's own token") as cluster:
        cluster.start("8MB", query_token="a token for the routers")
        router = {}
        exec(ROUTER_EXAMPLE.replace("127.0.0.1:5000", cluster.url.removeprefix("tcp://")), router)
        namespace, tokens = Namespace("my-model", page_tokens=64), list(range(650))
        keys = page_keys(tokens, namespace, None, None)
        session = Session(cluster.settings, "engine", 0)
        cluster.callback(session.close)
        page = ctypes.create_string_buffer(64)
        session.write(namespace, [Batch(Part(), keys, [ctypes.addressof(page)] * 10, [64] * 10)])

        def choice(tokens, busy_tokens, token="a token for the routers"):
            return router["choose"]("my-model", tokens, {"node0": busy_tokens, "elsewhere": 0}, token)

        wait_until(lambda: choice(tokens, 4 * 640 - 1) == "node0")
        assert choice(tokens, 4 * 640 + 1) == "elsewhere"
        assert [choice([*tokens[:200], *tokens], 4 * 192 + more) for more in (-1, 1)] == ["node0", "elsewhere"]
        assert choice(tokens[1:], 1) == "elsewhere"
        assert choice(tokens, 1, "a wrong token") == "elsewhere" and "query_token" in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_troubleshooting_quotes_real_messages():
    source = "".join(
        path.read_text()
        for folder in ("proto", "server", "client", "cli")
        for path in CHECKOUT.glob(f"{folder}/**/*.py")
    )
    cells = re.findall(r"^\| (`.*?`) \|", (CHECKOUT / "docs/troubleshooting.md").read_text(), re.M)
    assert len(cells) > 15
    assert [quote for cell in cells for quote in re.findall("`(.*?)`", cell) if quote not in source] == []
