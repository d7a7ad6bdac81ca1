import pytest

from fanmill.lab.replay.rows import Source


def tallies(log):
    return {arm.name: dict(zip(arm.values, arm.counts, strict=True)) for arm in log}


@pytest.fixture
def source(tmp_path):
    def save(content, name="test.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Source(path=path, arm="arm", **options)

    return save
