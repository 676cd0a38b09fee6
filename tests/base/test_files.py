import errno
import os
from pathlib import Path

import pytest

from podwright.base.errors import InputError
from podwright.base.files import (
    MAX_FILE_BYTES,
    MAX_NESTING,
    MAX_TOML_BYTES,
    read_json,
    read_toml,
    unversioned,
    versioned,
    write_whole,
)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "file"


def nested(levels):
    return b'{"a":' * levels + b"1" + b"}" * levels


@pytest.mark.parametrize(
    ("read", "text"), [(read_json, '{\n"a": "é"}\n'), (read_toml, 'a = "é"\n')]
)
def test_a_byte_order_mark_and_crlf_change_nothing(read, text, file):
    file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert read(file) == {"a": "é"}


@pytest.mark.parametrize(
    ("read", "content", "cause"),
    [
        (read_json, b"", "not valid JSON"),
        (read_json, b'{"a": 1,\n}', "not valid JSON.* line [12]"),
        (read_json, b"[1]", "holds no JSON object"),
        (read_json, "{}".encode("utf-16"), "not UTF-8"),
        (read_json, b" " * MAX_FILE_BYTES + b"{}", "larger than 16 MiB"),
        (read_json, nested(MAX_NESTING + 1), "nested deeper"),
        (read_json, nested(100_000), "nested deeper"),
        (read_toml, b"a = 1\na = 2\n", "not valid TOML.* line 2"),
        (read_toml, b"\n" * (MAX_TOML_BYTES + 1), "larger than 1 MiB"),
        (read_toml, b"a = " + b"[" * 100_000, "nested deeper"),
        (read_toml, b"a." * 100_000 + b"a = 1", "nested too deep"),
        (read_toml, b"a = 0x" + b"f" * 5000, "over 1,000 digits"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_by_name(read, content, cause, file):
    file.write_bytes(content)
    with pytest.raises(InputError, match=cause) as refusal:
        read(file)
    assert str(file) in str(refusal.value)


def test_the_deepest_nesting_allowed_is_read(file):
    file.write_bytes(nested(MAX_NESTING))
    assert list(read_json(file)) == ["a"]


@pytest.mark.parametrize(
    "name", ["", "absent/file", "a\0b", "x" * 5000], ids=lambda name: name[:1].strip("\0")
)
def test_an_impossible_path_is_refused(name, tmp_path):
    with pytest.raises(InputError):
        read_json(tmp_path / name)
    with pytest.raises(InputError):
        write_whole(tmp_path / name, "{}")
    assert list(tmp_path.iterdir()) == []


def test_a_tilde_is_the_home_folder(file, monkeypatch):
    monkeypatch.setenv("HOME", str(file.parent))
    write_whole(Path("~/file"), '{"a": 1}')
    assert read_json(file) == read_json(Path("~/file")) == {"a": 1}


def test_writing_keeps_a_link_and_the_files_permissions(file):
    file.write_text("old")
    file.chmod(0o600)
    link = file.with_name("link")
    link.symlink_to(file)
    write_whole(link, "new")
    assert link.is_symlink()
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("new", 0o600)


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(OSError(errno.ENOSPC, "No space"), InputError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failed_write_leaves_the_old_file_and_no_other(failure, raised, file, monkeypatch):
    def fail(_):
        raise failure

    file.write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(raised):
        write_whole(file, "new")
    assert {path: path.read_text() for path in file.parent.iterdir()} == {file: "old"}


def test_an_older_version_is_read():
    assert unversioned("plan", 2, versioned("plan", 1, {"a": 1}), "file") == {"a": 1}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({}, "not a Podwright plan"),
        (versioned("profile", 1, {}), "not a Podwright plan. It is a 'podwright-profile'"),
        (versioned("plan", 3, {}), "version 3, .* up to version 2. Upgrade"),
        *((versioned("plan", version, {}), "damaged") for version in (None, 0, True, "1", [1])),
    ],
)
def test_another_kind_or_version_is_refused(content, cause):
    with pytest.raises(InputError, match=cause):
        unversioned("plan", 2, content, "file")
