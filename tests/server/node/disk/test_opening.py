"""What a real node makes of its `disk_dir` and `disk_size` as it starts."""

import json
import os
import shutil

import pytest

from kvstore_proto.errors import KVStoreError, SettingsError
from kvstore_proto.pages.epochs import Epochs
from kvstore_proto.settings import NodeSettings, load
from kvstore_server.node.core.disk import format
from kvstore_server.node.core.disk.geometry import Geometry
from kvstore_server.node.disk.opening import open_folders
from tests.server.node.core.disk.test_format import sealed
from tests.support.pages import MIB


def test_folders_on_one_drive_share_its_space_and_the_refusal_gives_the_sums(tmp_path):
    free_bytes = shutil.disk_usage(tmp_path).free
    with pytest.raises(KVStoreError, match=r"(?s)cannot keep .* in .*/a and .*/b: only .*free .*Set disk_size to \d+"):
        open_folders([tmp_path / "a", tmp_path / "b"], free_bytes * 3 // 2)
    assert not list(tmp_path.glob("*/*"))


def test_a_folder_cannot_be_had_twice(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "real")
    open_folders([tmp_path / "real"], 16 * MIB)
    with pytest.raises(KVStoreError, match="another node has it"):
        open_folders([tmp_path / "link"], 16 * MIB)


def test_a_file_is_no_folder(tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(KVStoreError, match="Name a folder"):
        open_folders([tmp_path / "file"], 16 * MIB)


def test_a_later_format_is_refused_and_left_as_it_is(tmp_path):
    (tmp_path / format.RULES_NAME).write_bytes(later := sealed(b"later", 2))
    with pytest.raises(KVStoreError, match=r"of format 2.*Upgrade"):
        open_folders([tmp_path], 16 * MIB)
    assert (tmp_path / format.RULES_NAME).read_bytes() == later


def test_only_plain_files_with_our_names_are_ours_and_they_are_made_private(tmp_path):
    for name in (ours := format.index_name(1), "notes.txt", "kvstore-1.pages", format.pages_name(1) + ".bak"):
        (tmp_path / name).write_text("text")
        (tmp_path / name).chmod(0o664)
    (tmp_path / format.pages_name(2)).symlink_to(tmp_path / "notes.txt")
    os.mkfifo(tmp_path / format.pages_name(3))
    (opened,) = open_folders([tmp_path], 16 * MIB)
    assert opened.sizes == {ours: 4}
    assert [(tmp_path / name).stat().st_mode & 0o777 for name in (ours, "notes.txt")] == [0o600, 0o664]


@pytest.mark.parametrize("written", ["/a,/b", " /a, /b, ", '["/a", "/b"]', ["/a", "/b"]])
def test_ways_to_write_a_list_of_folders(written):
    settings = load(NodeSettings, overrides={"disk_dir": written, "disk_size": "1TB"})
    assert list(map(str, settings.disk_dir)) == ["/a", "/b"]


def test_folders_in_a_settings_file_are_relative_to_it(tmp_path):
    (path := tmp_path / "node.json").write_text(json.dumps({"disk_dir": ["one", "/two"], "disk_size": "1GB"}))
    assert list(map(str, load(NodeSettings, path).disk_dir)) == [f"{tmp_path}/one", "/two"]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"disk_dir": "/a"}, "needs a disk_size"),
        ({"disk_dir": "/a,/b", "disk_size": "10MB"}, "16MB or more"),
        ({"disk_size": "1TB"}, "need disk_dir"),
        ({"disk_dir": "/a,/a", "disk_size": "1TB"}, "/a twice"),
        ({"disk_dir": [], "disk_size": "1TB"}, "1 to 32 folders"),
        ({"disk_dir": "/a", "disk_size": "1TB", "disk_write_limit": 0}, "nothing would be written"),
    ],
)
def test_settings_that_describe_no_whole_disk_are_refused(given, cause):
    with pytest.raises(SettingsError, match=cause):
        load(NodeSettings, overrides=given)


def test_a_drive_that_has_filled_up_is_left_out_but_a_size_that_was_raised_too_far_is_refused(tmp_path):
    disk_bytes = 2 * shutil.disk_usage(tmp_path).free
    rules = format.Rules(Epochs(), 0, [], 0, 1, Geometry.of(disk_bytes, 1).drive_bytes)
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / format.RULES_NAME).write_bytes(format.pack_rules(rules))
    assert [opened.failure for opened in open_folders([tmp_path / "a"], disk_bytes)] == ["it is too full"]
    with pytest.raises(KVStoreError, match="cannot keep"):
        open_folders([tmp_path / "b"], 2 * disk_bytes)
