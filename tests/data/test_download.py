import hashlib
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from fedrig.data.download import Checksum, download
from fedrig_core.errors import InputError
from tests.data.mirror import serving

CONTENT = random.Random(0).randbytes(300_000)
CHECKSUM = Checksum("sha256", hashlib.sha256(CONTENT).hexdigest())


@pytest.fixture
def mirror():
    with serving({"file": CONTENT}) as server:
        yield server


@pytest.fixture
def fetch(mirror, tmp_path):
    def fetch(checksum=CHECKSUM, names=("file",)):
        addresses = [mirror.address + name for name in names]
        return download(addresses, tmp_path / "file", checksum, "Fetch it by hand.").read_bytes()

    return fetch


def test_a_cut_connection_goes_on_from_its_last_byte(mirror, fetch, tmp_path, capsys):
    mirror.cuts["file"] = [100_000, 50_000]
    assert fetch() == CONTENT
    assert mirror.starts == [0, 100_000, 150_000]
    assert not (tmp_path / "file.part").exists()
    assert "300.0/300.0 kB" in capsys.readouterr().err


def test_a_later_try_goes_on_from_what_a_failed_one_kept(mirror, fetch, tmp_path):
    mirror.cuts["file"] = [100_000, 0]
    with pytest.raises(InputError, match=r"Cannot download file.*is kept.*Fetch it by hand"):
        fetch()
    assert not (tmp_path / "file").exists()
    assert fetch() == CONTENT
    assert mirror.starts == [0, 100_000, 100_000]


@pytest.mark.parametrize(("ranges", "starts"), [("ignored", [0, 70_000]), ("misplaced", [0, 70_000, 0])])
def test_a_server_that_does_not_keep_to_the_range(mirror, fetch, ranges, starts):
    mirror.ranges, mirror.cuts["file"] = ranges, [70_000]
    assert fetch(checksum=None) == CONTENT  # so that no checksum mends a wrong join
    assert mirror.starts == starts


def test_a_server_that_never_gets_further_is_given_up(mirror, fetch):
    mirror.ranges, mirror.cuts["file"] = "ignored", [70_000] * 100
    with pytest.raises(InputError, match="closed"):
        fetch()
    assert len(mirror.starts) == 2


@pytest.mark.parametrize("part", [b"of another file", CONTENT, CONTENT * 2], ids=["wrong", "whole", "long"])
def test_a_part_that_cannot_be_continued_is_fetched_again(mirror, fetch, tmp_path, part):
    (tmp_path / "file.part").write_bytes(part)
    assert fetch() == CONTENT
    assert mirror.starts == [len(part), 0]


def test_without_a_checksum_of_our_own_the_servers_is_checked(mirror, fetch, tmp_path):
    mirror.stated, mirror.files["file"] = {"file": CONTENT}, CONTENT[::-1]
    with pytest.raises(InputError, match=f"damaged .*not {CHECKSUM.value}"):
        fetch(checksum=None)
    assert not list(tmp_path.glob("file*"))
    mirror.files["file"], mirror.cuts["file"] = CONTENT, [1000]
    assert fetch(checksum=None) == CONTENT
    assert mirror.starts == [0, 0, 1000]


def test_the_next_address_is_tried(mirror, fetch):
    assert fetch(names=["moved", "file"]) == CONTENT
    assert mirror.asked == ["moved", "file"]


def test_runs_at_once_download_once(mirror, fetch):
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: fetch(), range(3))) == [CONTENT] * 3
    assert mirror.asked == ["file"]


def test_a_server_that_limits_requests_is_waited_for(mirror, fetch, monkeypatch, capsys):
    monkeypatch.setattr(time, "sleep", (waits_s := []).append)
    mirror.refusals = [{"RateLimit": '"resolvers";r=0;t=55'}, {"Retry-After": "7"}, {}]
    assert fetch() == CONTENT
    assert waits_s == [56, 8, 10]
    assert "Waiting 56 s" in capsys.readouterr().err


@pytest.mark.parametrize(("stated_s", "waits"), [("1", 3), ("86400", 0)])
def test_the_waiting_has_an_end(mirror, fetch, monkeypatch, stated_s, waits):
    monkeypatch.setattr(time, "sleep", (waits_s := []).append)
    mirror.refusals = [{"Retry-After": stated_s}] * 100
    with pytest.raises(InputError, match=r"limits requests.*try again in.*by hand"):
        fetch()
    assert len(waits_s) == waits
