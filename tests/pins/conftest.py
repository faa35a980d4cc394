import zipfile
from pathlib import Path

import pytest

RELEASES = sorted((Path(__file__).parent / "releases").glob("*.zip"))


@pytest.fixture(scope="session", params=RELEASES, ids=lambda path: path.stem)
def _unpacked(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    with zipfile.ZipFile(request.param) as archive:
        archive.extractall(folder)
    return folder


@pytest.fixture
def release(_unpacked, monkeypatch):
    """What a release stored, as the working directory. Copy a folder of it before you change that."""
    monkeypatch.chdir(_unpacked)
    monkeypatch.setenv("FEDRIG_DATA", str(_unpacked / "data"))
    return _unpacked
