"""An S3 server: SeaweedFS."""

import json
from contextlib import contextmanager

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tests.servers.conda import conda_bin
from tests.servers.process import Server, free_port, server_folder


class S3(Server):
    access_key = "retention"
    secret_key = "only-for-tests"
    region = "us-east-1"
    bucket = "archive"
    not_ready = (OSError, BotoCoreError, ClientError)

    def __init__(self, bin_dir, folder):
        super().__init__("s3", bin_dir, folder)
        parts = ("master", "volume", "filer")
        names = [*(f"{part}.port" for part in parts), *(f"{p}.port.grpc" for p in (*parts, "s3"))]
        self.ports = {name: free_port() for name in names} | {"s3.port": self.port}

    def command(self):
        keys = {"accessKey": self.access_key, "secretKey": self.secret_key}
        identity = {"name": "tests", "credentials": [keys], "actions": ["Admin"]}
        identities = self.folder / "identities.json"
        identities.write_text(json.dumps({"identities": [identity]}))
        identities.chmod(0o644)
        options = {
            "dir": self.folder,
            "ip": self.host,
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 256,
            "volume.max": 100,
            "volume.preStopSeconds": 0,
            "filer.localSocket": self.folder / "filer.socket",
            "s3.localSocket": self.folder / "s3.socket",
            "s3.config": identities,
            "s3.port.iceberg": 0,
            **self.ports,
        }
        flags = [f"-{name}={value}" for name, value in options.items()]
        return [self.bin_dir / "weed", "server", "-s3", *flags]

    def url(self):
        return f"http://{self.address}"

    def storage(self, **options):
        """A STORAGES entry for the bucket."""
        return {
            "BACKEND": "storages.backends.s3.S3Storage",
            "OPTIONS": {
                "endpoint_url": self.url(),
                "access_key": self.access_key,
                "secret_key": self.secret_key,
                "region_name": self.region,
                "bucket_name": self.bucket,
                **options,
            },
        }

    def connect(self):
        """A boto3 client."""
        return boto3.client(
            "s3",
            endpoint_url=self.url(),
            aws_access_key_id=self.access_key,
            aws_secret_access_key=self.secret_key,
            region_name=self.region,
            config=Config(retries={"total_max_attempts": 1}),
        )

    def ping(self):
        # The port opens before the volume server has joined, so only a write shows it is ready.
        super().ping()
        client = self.connect()
        try:
            if not client.list_buckets()["Buckets"]:
                client.create_bucket(Bucket=self.bucket)
            client.put_object(Bucket=self.bucket, Key="ready", Body=bytes(4096))
            client.delete_object(Bucket=self.bucket, Key="ready")
        finally:
            client.close()


@contextmanager
def s3():
    """SeaweedFS with one empty bucket."""
    bin_dir = conda_bin("seaweedfs")
    with server_folder("s3") as folder, S3(bin_dir, folder) as server:
        yield server
