import stat

import pytest

from fanmill.app.settings import Settings, prepare_data_dir, read_settings
from fanmill.domain.errors import Invalid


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
    "RETENTION_DAYS": "a month",
    "LOG_FORMAT": "xml",
}


@pytest.mark.parametrize("name", [field.upper() for field in Settings.__struct_fields__])
def test_a_wrong_setting_is_one_line_that_names_the_variable_and_no_secret(tmp_path, name):
    with pytest.raises(Invalid, match=f"^FANMILL_{name} must [^\n]*$") as refusal:
        prepare_data_dir({"FANMILL_DATA_DIR": str(tmp_path), f"FANMILL_{name}": WRONG[name]})
    assert "hunter2" not in refusal.value.detail
