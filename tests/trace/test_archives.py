import gzip
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import SAMPLES, put, sample
from tfdata_doctor import TfdataDoctorError, diagnose

RUN = "train/plugins/profile/2026_01_01_00_00_00"


@pytest.fixture
def logdir(tmp_path):
    shutil.copytree(SAMPLES / "sequential_map", tmp_path / "logs" / RUN)
    put(tmp_path / "logs", f"{RUN}/other.xplane.pb", sample("healthy"))
    return tmp_path / "logs"


def pack(logdir, kind):
    return shutil.make_archive(f"{logdir} [1]", kind, logdir)


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_an_archive_gives_what_its_folder_gives(logdir, kind):
    with ThreadPoolExecutor(2) as executor:
        packed = diagnose(shutil.move(pack(logdir, kind), f"{logdir}.DOWNLOAD"), executor=executor)
    assert (packed.pipelines, packed.warnings) == (diagnose(logdir).pipelines, ())


@pytest.mark.parametrize(
    "url", ["zip://::{zip}", "zip://train::file://{zip}", "simplecache::file://{logdir}"]
)
def test_chained_urls(logdir, url):
    found = diagnose(url.format(zip=pack(logdir, "zip"), logdir=logdir)).pipelines
    assert [one.stages for one in found] == [one.stages for one in diagnose(logdir).pipelines]


def test_an_archive_that_changed_is_read_again(logdir):
    assert len(diagnose(pack(logdir, "gztar")).pipelines) == 2
    (logdir / RUN / "other.xplane.pb").unlink()
    assert len(diagnose(pack(logdir, "gztar")).pipelines) == 1


@pytest.mark.parametrize("name", ["host.xplane.pb.gz", "host.xplane.pb", "download"])
def test_a_gzipped_xplane(tmp_path, name):
    plain = put(tmp_path, "plain/host.xplane.pb", sample("sequential_map"))
    zipped = put(tmp_path, name, gzip.compress(plain.read_bytes()))
    assert diagnose(zipped).pipelines[0].stages == diagnose(plain).pipelines[0].stages


@pytest.mark.parametrize(("kind", "cause"), [("zip", "copied whole"), ("gztar", "tar.gz: .*cut short")])
def test_an_archive_that_was_cut(logdir, kind, cause):
    with open(path := pack(logdir, kind), "r+b") as file:
        file.truncate(9000)
    with pytest.raises(TfdataDoctorError, match=cause):
        diagnose(path)


def test_a_member_that_expands_past_the_limit(tmp_path):
    with zipfile.ZipFile(tmp_path / "logs.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("host.xplane.pb", bytes(40 << 20))
    with pytest.raises(TfdataDoctorError, match=r"host\.xplane\.pb.*expands to more than 16 MiB"):
        diagnose(tmp_path / "logs.zip")


def test_other_archives_are_to_be_unpacked(tmp_path):
    with pytest.raises(TfdataDoctorError, match="Unpack it first"):
        diagnose(put(tmp_path, "logs.tar.xz", b"\xfd7zXZ\0"))
