"""A real S3 server on loopback, behind a relay that counts requests and can misbehave."""

import http.client
import json
import os
import tempfile
import threading
import uuid
from collections import Counter
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tests.programs import background, free_ports, program

KEY, SECRET = "the-tests-access-key", "the-tests-secret-key"


class Relay(ThreadingHTTPServer):
    """`fault` is asked about each request, as in `fault("PUT", "/lab/key")`.

    It may answer "drop" (no answer), "lose" (carried out, but no answer), "overwrite" (a condition
    is ignored), or a status such as 503.
    """

    daemon_threads, request_queue_size = True, 128

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.target, self.url = port, f"http://127.0.0.1:{self.server_port}"
        self.requests, self.fault = Counter(), lambda method, path: None


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.server.fault(self.command, self.path)
        self.server.requests["LIST" if "list-type" in self.path else self.command] += 1
        status, headers, content = fault, [("Content-Length", "0")], b""
        if fault in (None, "lose", "overwrite"):
            if fault == "overwrite":
                self._delete_first()
            connection = http.client.HTTPConnection("127.0.0.1", self.server.target)
            connection.request(self.command, self.path, body, dict(self.headers))
            answer = connection.getresponse()
            status, content = answer.status, answer.read()
            headers = [item for item in answer.getheaders() if item[0] != "Transfer-Encoding"]
            headers += [("Content-Length", len(content))] * answer.chunked
            connection.close()
        if fault in ("drop", "lose"):
            self.close_connection = True
            return
        with suppress(ConnectionError):
            self.send_response_only(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(content)

    def _delete_first(self):
        """The condition's header is signed, so it cannot be left out."""
        _, bucket, key = self.path.split("/", 2)
        client(f"http://127.0.0.1:{self.server.target}").delete_object(Bucket=bucket, Key=key)

    do_DELETE = do_GET = do_HEAD = do_POST = do_PUT = relay  # noqa: N815


def client(endpoint, key=KEY, secret=SECRET):
    session = boto3.Session(key, secret, region_name="us-east-1")
    once = Config(retries={"total_max_attempts": 1})
    return session.client("s3", endpoint_url=endpoint, config=once)


def weed_command(own_options):
    """SeaweedFS with its S3 interface."""
    options = {
        "ip": "127.0.0.1",
        "master.telemetry": "false",
        "master.raftHashicorp": "true",
        "master.volumeSizeLimitMB": 256,
        "volume.max": 200,
        "volume.minFreeSpace": "100MiB",
        "s3.port.iceberg": 0,
    } | own_options
    return [program("weed"), "server", "-s3", *(f"-{k}={v}" for k, v in options.items())]


def stores(s3_client, bucket):
    """Whether a server that is starting takes objects yet. It gets the bucket first."""
    with suppress(BotoCoreError, ClientError):
        if not s3_client.list_buckets()["Buckets"]:
            s3_client.create_bucket(Bucket=bucket)
        s3_client.put_object(Bucket=bucket, Key="ready", Body=bytes(4096))
        return s3_client.delete_object(Bucket=bucket, Key="ready")


class S3:
    """`variables` lead to it through the relay, and `endpoint` straight."""

    def __init__(self, port, relay):
        self.endpoint, self.relay = f"http://127.0.0.1:{port}", relay
        self.client = client(self.endpoint)
        self.variables = {
            "AWS_ENDPOINT_URL": relay.url,
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    @staticmethod
    def new_url():
        return f"s3://lab/{uuid.uuid4().hex[:8]}"


@contextmanager
def s3_server():
    """SeaweedFS, with the bucket `lab`."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        folder, parts = Path(name), ("master", "volume", "filer", "s3")
        keys = [{"accessKey": KEY, "secretKey": SECRET}]
        identity = {"name": "test", "credentials": keys, "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
        ports = dict(zip(names, free_ports(len(names)), strict=True))
        command = weed_command(ports | {"dir": folder, "s3.config": folder / "s3.json"})
        variables = {"PATH": os.environ["PATH"], "HOME": name}
        with (
            background(command, folder / "s3.log", variables, cwd=folder) as weed,
            Relay(ports["s3.port"]) as relay,
        ):
            threading.Thread(target=relay.serve_forever, daemon=True).start()
            server = S3(ports["s3.port"], relay)
            weed.until(lambda: stores(server.client, "lab"))
            try:
                yield server
            finally:
                relay.shutdown()
                weed.log.write_text("")  # It would be printed.
