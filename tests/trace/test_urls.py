import json
import sys

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from tests.support import SAMPLES, doctor, sample
from tfdata_doctor import TfdataDoctorError, diagnose


@pytest.fixture(scope="module")
def s3():
    """The environment for an S3 server on loopback, which holds one run of two hosts."""
    s3fs = pytest.importorskip("s3fs")
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    environment = {
        "FSSPEC_S3_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        store = s3fs.S3FileSystem(endpoint_url=endpoint)
        store.mkdir("logs")
        run = "logs/my job [1]/plugins/profile/2026_01_01_00_00_00"
        store.pipe_file(f"{run}/a.xplane.pb", sample("healthy").read_bytes())
        for suffix in ("xplane.pb", "tfdata-context.json"):
            store.pipe_file(f"{run}/b.{suffix}", (SAMPLES / "sequential_map" / f"host.{suffix}").read_bytes())
        yield environment
    server.stop()


@pytest.mark.parametrize(
    ("url", "hosts"),
    [
        ("s3://logs", ["b", "a"]),
        ("s3://logs/my job [1]/plugins/profile/2026_01_01_00_00_00/b.xplane.pb", ["b"]),
    ],
)
def test_a_logdir_on_s3(s3, url, hosts):
    pipelines = json.loads(doctor("analyze", url, "--format", "json", **s3).stdout)["pipelines"]
    assert [pipeline["host"] for pipeline in pipelines] == hosts
    assert pipelines[0]["bottleneck"]["source"].startswith("train.py:")


def test_a_missing_key_on_s3(s3):
    done = doctor("analyze", "s3://logs/nothing", **s3)
    assert done.returncode == 2
    assert "No such file or folder: s3://logs/nothing" in done.stderr


def test_the_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    with pytest.raises(TfdataDoctorError, match="pip install gcsfs"):
        diagnose("gs://bucket/logs")


def test_a_file_system_that_takes_no_options_like_sftp():
    class Strict(MemoryFileSystem):
        protocol = "strict"

        def __init__(self):
            super().__init__()

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.removeprefix("strict://"))

    fsspec.register_implementation("strict", Strict, clobber=True)
    Strict().pipe_file("/strict/a.xplane.pb", sample("healthy").read_bytes())
    assert diagnose("strict://strict").pipelines[0].host == "a"


def test_an_unknown_scheme():
    with pytest.raises(TfdataDoctorError, match="Cannot read nope://logs"):
        diagnose("nope://logs")
