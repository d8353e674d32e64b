import pytest

from kvstore_proto.errors import SettingsError
from kvstore_proto.settings import Settings, Tokens

WRAPPED = b"A" * 64 + b"\n" + b"Bg=="


@pytest.fixture
def path(tmp_path):
    return tmp_path / "token"


def tokens_in(path, content):
    path.write_bytes(content)
    return Tokens(Settings(token_file=path))


def at_once(_pause_s):
    pass


@pytest.mark.parametrize(
    "content",
    [
        b"new\naccept: old",
        b"\xef\xbb\xbfnew\r\naccept: old\r\n",
        b"new\raccept: old\r",
        b"\n\n new \n\n\tAccept :old \n\n",
        b"new\naccept:\n  old\naccept: new\n",
    ],
)
def test_the_first_token_is_presented_and_all_are_accepted_however_the_file_was_saved(path, content):
    tokens = tokens_in(path, content)
    assert (tokens.presented, tokens.accepted) == (b"new", (b"new", b"old"))


def test_a_token_of_several_lines_stays_whole_so_that_its_short_last_line_opens_nothing(path):
    assert tokens_in(path, WRAPPED + b"\n").accepted == (WRAPPED,)
    assert tokens_in(path, b"new\naccept: " + WRAPPED + b"\n").accepted == (b"new", WRAPPED)


def test_a_variable_lists_tokens_as_a_file_does():
    assert Settings(token="new\naccept: old").tokens() == (b"new", b"old")


@pytest.mark.parametrize("content", [b"accept: hunter2\n", b"hunter2\naccept:\n"])
def test_a_missing_token_is_refused_without_showing_the_other(path, content):
    with pytest.raises(SettingsError, match="must start with a token") as refusal:
        tokens_in(path, content)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "No such file"), (b"\n", "must hold"), (b"hunter2\naccept:", "must start"), (b"hunter2\r\nnew", "accept:")],
)
def test_a_bad_file_keeps_the_last_good_tokens_with_one_warning(path, caplog, content, cause):
    tokens = tokens_in(path, b"hunter2")
    path.unlink() if content is None else path.write_bytes(content)
    for _ in range(2):
        tokens.refresh(at_once)
    assert tokens.accepted == (b"hunter2",)
    (warning,) = caplog.messages
    assert cause in warning and "hunter2" not in warning
    path.write_bytes(b"new")
    tokens.refresh(at_once)
    assert tokens.accepted == (b"new",)


def test_a_half_written_file_is_never_taken(path):
    tokens = tokens_in(path, b"old")
    path.write_bytes(b"old\naccept: n")
    tokens.refresh(lambda _: path.write_bytes(b"old\naccept: new\n"))
    assert tokens.accepted == (b"old",)
    tokens.refresh(at_once)
    assert tokens.accepted == (b"old", b"new")


def test_a_process_that_has_a_token_never_loses_it(path):
    tokens = tokens_in(path, b"old")
    tokens.follow(Settings(auth="off"))
    tokens.refresh(at_once)
    assert tokens.accepted == (b"old",)
