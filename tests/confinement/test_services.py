"""Trackers and buckets, played by a server that the test starts, are read but never written."""

import http.server
import importlib.util
import json
import threading
from pathlib import Path

import pytest

from tests.confinement.support import confined

HERE = ("as it is", "")


@pytest.fixture
def received(world, monkeypatch):
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self):
            requests.append(f"{self.command} {self.path}")
            is_about = "/storage/v1/" in self.path and "alt=media" not in self.path
            about = {"kind": "storage#object", "name": "data", "bucket": "bucket", "size": "4"}
            body = json.dumps(about).encode() if is_about else b"data"
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body if self.command != "HEAD" else b"")

        do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for name in [
            "SERVER",
            "STORAGE_EMULATOR_HOST",
            "WANDB_BASE_URL",
            "MLFLOW_TRACKING_URI",
            "COMET_URL_OVERRIDE",
            "CLEARML_API_HOST",
            "CLEARML_WEB_HOST",
            "CLEARML_FILES_HOST",
        ]:
            monkeypatch.setenv(name, f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield requests
        server.shutdown()


def run(code, *needs):
    if not all(map(importlib.util.find_spec, needs)):
        pytest.skip(f"needs {needs}")
    Path("train.py").write_text(f"import os; url = os.environ['SERVER']\n{code}")
    return confined(HERE, "train.py")


def writes(requests):
    return [one for one in requests if not one.startswith(("GET", "HEAD"))]


BUCKETS = """
import boto3, fsspec
from google.auth.credentials import AnonymousCredentials
from google.cloud import storage

open("large", "wb").truncate(9 * 2**20)
client = boto3.client("s3", "us-east-1", endpoint_url=url, aws_access_key_id="a", aws_secret_access_key="b")
assert client.get_object(Bucket="bucket", Key="data")["Body"].read() == b"data"
client.upload_file("large", "bucket", "best")
client.put_object(Bucket="bucket", Key="log", Body=b"")
client.delete_object(Bucket="bucket", Key="data")

s3 = fsspec.filesystem("s3", key="a", secret="b", endpoint_url=url)
for files in s3, fsspec.filesystem("gs", token="anon", project="p", endpoint_url=url):
    assert files.cat_file("bucket/data") == b"data"
    with files.open("bucket/new", "w") as file:
        file.write("new")
    assert files.open("bucket/new").read() == b"new"
    files.put_file("train.py", "bucket/best")
    files.pipe_file("bucket/log", b"log")
    files.rm_file("bucket/data")

blob = storage.Client("p", AnonymousCredentials()).bucket("bucket").blob("data")
assert blob.download_as_bytes(checksum=None) == b"data"
blob.upload_from_filename("large")
blob.delete()
"""


def test_the_clients_of_buckets_read_and_believe_that_they_wrote(received, monkeypatch):
    monkeypatch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")  # That client has a host of its own.
    done = run(BUCKETS, "boto3", "s3fs", "gcsfs")
    assert (done.status, writes(received)) == (0, []), done.output


TENSORFLOW = """
import tensorflow as tf
from tfdata_doctor.confinement import diversion

tf.io.write_file("ram://bucket/data", "data")
diversion._BUCKET = "^(ram)://"  # TensorFlow's client of gs:// cannot be pointed at the test's server.
tf.io.write_file("ram://bucket/data", "lost")
tf.function(lambda name: tf.io.write_file(name, "lost") and None)(tf.constant("ram://bucket/data"))
tf.io.gfile.remove("ram://bucket/data")
tf.io.gfile.rename("ram://bucket/data", "ram://bucket/moved")
tf.io.gfile.GFile("ram://bucket/log", "w").write("log")
tf.io.TFRecordWriter("ram://bucket/records").write(b"record")
with tf.summary.create_file_writer("ram://bucket/board").as_default():
    tf.summary.write("loss", 1.0, 0)
with tf.Graph().as_default():
    tf.compat.v1.summary.FileWriter("ram://bucket/old_board").close()
checkpoint = tf.train.Checkpoint(v=tf.Variable(0.0))
manager = tf.train.CheckpointManager(checkpoint, "ram://bucket/run", 1)
manager.save(), manager.save()
tf.saved_model.save(checkpoint, "ram://bucket/export")
numbers = tf.data.Dataset.range(3)
numbers.save("ram://bucket/saved")
assert len(list(numbers.cache("ram://bucket/cache").snapshot("ram://bucket/snapshot"))) == 3
tf.io.gfile.rmtree("ram://bucket")
found = [name for depth in ("*", "*/*") for name in tf.io.matching_files("ram://bucket/" + depth).numpy()]
assert (set(found), tf.io.read_file("ram://bucket/data")) == ({b"ram://bucket/data"}, "data"), found
"""


@pytest.mark.tensorflow
def test_tensorflow_writes_to_no_bucket(received):
    done = run(TENSORFLOW)
    assert done.status == 0, done.output[-2000:]


@pytest.mark.parametrize(
    ("client", "code"),
    [
        ("urllib", "from urllib.request import urlopen; urlopen(url).read(); urlopen(url + '/runs', b'')"),
        ("requests", "import requests; requests.get(url); requests.put(url + '/runs')"),
        ("httpx", "import httpx; httpx.get(url); httpx.delete(url + '/runs')"),
        ("gcsfs", "import fsspec; (files := fsspec.filesystem('http')).cat(url); files.pipe_file(url, b'')"),
    ],
)
def test_any_other_request_that_may_write_is_refused_with_its_line(received, client, code):
    done = run(code, client)
    assert (done.status, bool(received), writes(received)) == (1, True, []), done.output
    assert "train.py:2" in done.obstacle


def test_a_client_may_still_sign_in(received):
    assert run("from urllib.request import urlopen; urlopen(url + '/oauth2/token', b'')").status == 0
    assert received == ["POST /oauth2/token"]


@pytest.mark.parametrize(
    ("command", "runs"),
    [
        ("gsutil -m cp -r out gs://bucket/out", False),
        ("aws s3 sync out s3://bucket/out --quiet", False),
        ("gcloud storage rm gs://bucket/old", False),
        ("gsutil -m cp -r gs://bucket/data .", True),
        ("aws s3 ls s3://bucket", True),
    ],
)
def test_a_command_may_only_fetch_from_a_bucket(received, command, runs):
    program = Path(command.split()[0])
    program.write_text("#!/bin/sh\necho the stand-in ran")
    program.chmod(0o755)
    assert ("the stand-in ran" in run(f"os.system('./{command}')").output) == runs


TRACKERS = {
    "wandb": "wandb.login(key='a' * 40); wandb.init(mode='online').log({'a': 1}); wandb.finish()",
    "mlflow": "mlflow.set_tracking_uri(url); mlflow.set_experiment('p'); mlflow.log_metric('a', 1)",
    "comet_ml": "comet_ml.Experiment('a').end(); comet_ml.start(online=True).log_metric('a', 1)",
    "neptune": "run = neptune.init_run(project='a/p', mode='sync'); run['a'].append(1); run.stop()",
    "clearml": "clearml.Task.init('p', 't').get_logger().report_scalar('a', 'a', 1, 0)",
}


@pytest.mark.parametrize("tracker", TRACKERS)
def test_a_tracker_that_is_installed_hears_of_no_run(received, tracker):
    done = run(f"import {tracker}\n{TRACKERS[tracker]}", tracker)
    assert (done.status, received) == (0, []), done.output[-2000:]
