"""A real MinIO server on loopback."""

import os
import subprocess
import uuid
from contextlib import contextmanager

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tests.support.programs import free_port, program, wait_for

BUCKET = "results"


class Minio:
    def __init__(self, folder):
        self._program, self._folder = program("minio", "conda-forge's minio-server"), folder
        self.user, self.password = f"user{uuid.uuid4().hex[:12]}", f"secret{uuid.uuid4().hex}"

    def __enter__(self):
        for _ in range(5):
            self.port = free_port()
            self._start()
            try:
                wait_for(lambda: self._process.poll() is not None or self._make_bucket(), "MinIO")
            except BaseException:
                self.__exit__()
                raise
            if self._process.poll() is None:
                return self
        raise RuntimeError("MinIO did not start")

    def _start(self):
        settings = {
            "MINIO_ROOT_USER": self.user,
            "MINIO_ROOT_PASSWORD": self.password,
            "MINIO_UPDATE": "off",
            "MINIO_CALLHOME_ENABLE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_CI_CD": "on",  # skips the preallocation of memory
        }
        self._process = subprocess.Popen(
            [
                self._program,
                "server",
                "--quiet",
                "--address",
                f"127.0.0.1:{self.port}",
                self._folder,
            ],
            env={"PATH": os.environ["PATH"], "HOME": str(self._folder.parent)} | settings,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )

    def _make_bucket(self):
        client = boto3.client(
            "s3",
            endpoint_url=self.environment["AWS_ENDPOINT_URL"],
            aws_access_key_id=self.user,
            aws_secret_access_key=self.password,
            config=Config(retries={"total_max_attempts": 1}, read_timeout=10),
        )
        try:
            return client.create_bucket(Bucket=BUCKET)
        except ClientError as error:
            return error.response["Error"]["Code"] == "BucketAlreadyOwnedByYou"
        except BotoCoreError:
            return False

    @property
    def environment(self):
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": self.user,
            "AWS_SECRET_ACCESS_KEY": self.password,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    @contextmanager
    def stopped(self):
        self.__exit__()
        yield
        self._start()
        wait_for(self._make_bucket, "MinIO to come back")

    def new_store(self):
        return f"s3://{BUCKET}/{uuid.uuid4().hex[:12]}"

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
