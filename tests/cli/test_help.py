import re

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from kvstore_cli.main import app
from tests.support.cluster import run_program


def test_every_command_takes_h_for_help():
    for words in [[], *([name] for name in get_command(app).commands)]:
        short, long = (CliRunner().invoke(app, [*words, flag]) for flag in ("-h", "--help"))
        assert short.exit_code == 0 and "Usage:" in short.output and short.output == long.output, words


@pytest.mark.parametrize(
    ("daemon", "some_defaults"),
    [
        ("meta", {"--move-bandwidth": "256MB", "--ha-enable": "false", "--namespace-quotas": "not set"}),
        ("node", {"--dram-size": "1GB", "--socket-mode": "660", "--socket-dir": "/tmp/kvstore-UID"}),
        ("keeper", {"--dram-size": "1GB", "--pin": "auto"}),
    ],
)
def test_a_daemons_help_shows_every_default_whatever_the_variables_say(daemon, some_defaults):
    run = run_program(f"kvstore-{daemon}", "-h", env={"COLUMNS": "500", "KVSTORE_DRAM_SIZE": "7GB"})
    settings = run.stdout.partition("\nsettings:")[2].partition("\n\n")[0]
    entries = {entry.split()[0]: entry for entry in re.split(r"\n  (?=--)", settings)[1:]}
    assert run.returncode == 0
    assert [flag for flag, entry in entries.items() if len(re.findall("Default: |By default", entry)) != 1] == []
    assert {flag: entries[flag].partition("Default: ")[2].rstrip(".") for flag in some_defaults} == some_defaults
