"""The other tests here mean nothing unless each release's processes run that release's code."""

import io
import subprocess
import tarfile
from pathlib import Path

import psutil
import pytest

from tests.compatibility.releases import EVERY, PAST, TODAY, start
from tests.support import CHECKOUT

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("past_releases")]


@pytest.mark.parametrize("past", PAST, ids=str)
def test_the_installed_modules_are_those_of_the_released_commit(past):
    command = ["git", "-C", CHECKOUT, "archive", past.name, "proto", "server", "client", "cli"]
    with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(command, timeout=60))) as archive:
        sources = [name for name in archive.getnames() if name.endswith(".py")]
        committed = {name.partition("/")[2]: archive.extractfile(name).read() for name in sources}
    (packages,) = past.bin_dir.parent.glob("lib/python*/site-packages")
    installed = {str(path.relative_to(packages)): path.read_bytes() for path in packages.glob("kvstore_*/**/*.py")}
    assert committed and installed == committed


@pytest.mark.parametrize("release", EVERY, ids=str)
def test_each_process_has_loaded_its_own_release_and_no_other(client_processes, cluster, release):
    client_processes[release].client(start(cluster, release, release), "test")
    for process in (cluster.meta, cluster.nodes[0], client_processes[release]):
        # Python maps the C extension from inside the package that it imported.
        mapped = [Path(each.path) for each in psutil.Process(process.popen.pid).memory_maps()]
        (extension,) = [path for path in mapped if "kvstore_proto" in path.parts]
        owners = [past for past in PAST if extension.is_relative_to(past.bin_dir.parent.resolve())]
        assert (owners or [TODAY]) == [release]
