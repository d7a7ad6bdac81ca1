import os
import stat

import pytest

from fanmill.app.settings import Settings, prepare_data_dir, read_settings
from fanmill.domain.errors import Invalid
from tests.support.command import fanmill
from tests.support.people import WITH_PROVIDER


def test_keys_are_generated_once_and_kept_private(tmp_path):
    environ = {"FANMILL_DATA_DIR": str(tmp_path / "data")}
    first = prepare_data_dir(environ)
    assert len({first.admin_key, first.client_key, None}) == 3
    assert stat.S_IMODE((tmp_path / "data" / "keys.env").stat().st_mode) == 0o600
    assert prepare_data_dir(environ) == read_settings(environ) == first


def test_a_key_from_the_environment_wins_and_is_never_written_down(tmp_path):
    environ = {"FANMILL_DATA_DIR": str(tmp_path)}
    mixed = prepare_data_dir(environ | {"FANMILL_ADMIN_KEY": "our-own-secret"})
    assert mixed.admin_key == "our-own-secret"
    assert "our-own-secret" not in (tmp_path / "keys.env").read_text()
    later = prepare_data_dir(environ)
    assert later.admin_key.startswith("fm_")
    assert later.client_key == mixed.client_key


WRONG = {
    "DATA_DIR": "/dev/null/data",
    "DATABASE_URL": "mysql://user:hunter2@127.0.0.1/db",
    "REDIS_URL": "127.0.0.1:6379",
    "ADMIN_KEY": "two words hunter2",
    "CLIENT_KEY": "ключ",
    "SQLITE_SYNCHRONOUS": "OFF",
    "SPOOL_LIMIT": "0",
    "CORS_ORIGINS": "https://shop.example/cart",
    "TRUSTED_PROXIES": "yes",
    "WEBHOOK_URL": "https://hooks.example:port/",
    "WEBHOOK_SECRET": "hunter2",
    "PUBLIC_URL": "fanmill.example.com",
    "OIDC_ISSUER": "http://provider.example",
    "OIDC_CLIENT_ID": "two words",
    "OIDC_CLIENT_SECRET": "hunter2 ",
    "RETENTION_DAYS": "a month",
    "EVENT_DAYS": "-1",
    "BROWSER_RATE": "fast",
    "LOG_FORMAT": "xml",
}


@pytest.mark.parametrize("name", [field.upper() for field in Settings.__struct_fields__])
def test_a_wrong_setting_is_one_line_that_names_the_variable_and_no_secret(tmp_path, name):
    with pytest.raises(Invalid, match=f"^FANMILL_{name} must [^\n]*$") as refusal:
        prepare_data_dir({"FANMILL_DATA_DIR": str(tmp_path), f"FANMILL_{name}": WRONG[name]})
    assert "hunter2" not in refusal.value.detail


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DATABASE_URL", "postgresql://user:p@hunter2@127.0.0.1/db"),
        ("DATABASE_URL", "postgresql://user:hunter2/x@127.0.0.1/db"),
        ("DATABASE_URL", "sqlite:///:memory:"),
        ("DATABASE_URL", "sqlite:///file.db?timeout=long"),
        ("REDIS_URL", "redis://:hunter2@127.0.0.1:1/fanmill"),
        ("REDIS_URL", "redis://:hunter2@127.0.0.1:1/0?socket_timeout=long"),
        ("REDIS_URL", "redis://:hunter2@127.0.0.1:1/0?ssl=true"),
        ("WEBHOOK_URL", "https://:8080/hunter2"),
    ],
)
def test_a_url_that_only_looks_right_stops_the_start(tmp_path, monkeypatch, name, value):
    monkeypatch.setattr(os, "execve", lambda *_: pytest.fail("it started"))
    environ = {"FANMILL_DATA_DIR": str(tmp_path), f"FANMILL_{name}": value}
    (line,) = fanmill("serve", code=1, **environ).stderr.splitlines()
    assert line.startswith(f"Error: FANMILL_{name} ")
    assert "hunter2" not in line


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("database_url", "postgres://user@tenant:p%40ss@db.example:5432/db?sslmode=require"),
        ("database_url", "postgresql:///db?host=/run/postgresql"),
        ("redis_url", "redis://cache.example"),
        ("redis_url", "rediss://user:p%2Fss@[::1]:6380/2?ssl_ca_certs=/etc/ca.pem"),
        ("redis_url", "unix:///run/redis.sock?db=1"),
        ("webhook_url", "http://[::1]:8080/hook?token=a"),
    ],
)
def test_less_usual_urls_are_taken(tmp_path, field, value):
    environ = {"FANMILL_DATA_DIR": str(tmp_path), f"FANMILL_{field.upper()}": value}
    environ["FANMILL_WEBHOOK_SECRET"] = "c2VjcmV0" * 4
    assert getattr(read_settings(environ), field) == value


@pytest.mark.parametrize("name", ["what?now", "a%20b"])
def test_the_database_is_in_the_data_directory_whatever_its_name(tmp_path, monkeypatch, name):
    monkeypatch.setattr(os, "execve", lambda *_: None)
    fanmill("serve", FANMILL_DATA_DIR=str(tmp_path / name), FANMILL_DATABASE_URL=None)
    assert list(tmp_path.iterdir()) == [tmp_path / name]
    assert (tmp_path / name / "fanmill.db").is_file()


def test_a_stored_key_is_read_as_written(tmp_path):
    (tmp_path / "keys.env").write_text("FANMILL_ADMIN_KEY=a${b}c\r\n", encoding="utf-8-sig")
    assert read_settings({"FANMILL_DATA_DIR": str(tmp_path)}).admin_key == "a${b}c"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("FANMILL_ADMIN_KEY=secret\n".encode("utf-16"), "keys.env is not in UTF-8"),
        (b"FANMILL_RETENTION_DAYS=1\n", "^FANMILL_RETENTION_DAYS must be set in the environment"),
    ],
)
def test_a_wrong_keys_file_is_explained_and_left_as_it_is(tmp_path, content, message):
    (tmp_path / "keys.env").write_bytes(content)
    with pytest.raises(Invalid, match=message):
        prepare_data_dir({"FANMILL_DATA_DIR": str(tmp_path)})
    assert (tmp_path / "keys.env").read_bytes() == content


@pytest.mark.parametrize("missing", WITH_PROVIDER)
def test_single_sign_on_needs_all_four_of_its_settings(tmp_path, missing):
    given = {f"FANMILL_{k.upper()}": v for k, v in WITH_PROVIDER.items() if k != missing}
    with pytest.raises(Invalid, match=f"^FANMILL_{missing.upper()} must be set too"):
        prepare_data_dir({"FANMILL_DATA_DIR": str(tmp_path), **given})
