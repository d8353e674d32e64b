import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kvstore_proto.errors import SettingsError
from kvstore_proto.settings.sizes import GIB, KIB, MIB, format_size, parse_size, size_setting


@pytest.mark.parametrize(
    ("written", "size"),
    [
        *((text, 4 * GIB) for text in ["4gb", "4GB", "4GiB", "4Gi", "4 G", " 4g ", 4 * GIB, 4.0 * GIB, "4_096MB"]),
        ("2.5G", 5 * GIB // 2),
        ("2048KB", 2 * MIB),
        (".5k", 512),
        ("1e3", 1000),
        ("7 bytes", 7),
        (0, 0),
    ],
)
def test_sizes_are_read_as_people_write_them(written, size):
    assert parse_size(written) == size


@pytest.mark.parametrize("written", ["", "GB", "-1GB", "4GBB", "1,024MB", "2,5G", 2.5, True, None, "nan", "1e99T", [1]])
def test_anything_doubtful_is_refused(written):
    with pytest.raises(SettingsError):
        parse_size(written)


def test_sizes_are_shown_in_the_largest_unit():
    shown = [format_size(size) for size in (0, 1023, KIB, MIB - 1, 11.24 * GIB, 20 * GIB)]
    assert shown == ["0 B", "1023 B", "1 KiB", "1.0 MiB", "11.2 GiB", "20 GiB"]


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(0, 2**12), st.integers(0, 50))
def test_a_size_written_for_a_file_reads_back_exactly(number, shift):
    assert parse_size(size_setting(number << shift)) == number << shift
