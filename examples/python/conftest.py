"""Generates the Thrift code, and gives each test a server of its own.

$THRIFT names the Thrift compiler, if it is not on the path. $TABLETD names the binary; without it, one is built.
"""

import json
import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]


def pytest_configure(config):
    generated = tempfile.TemporaryDirectory()
    config.add_cleanup(generated.cleanup)
    compiler = os.environ.get("THRIFT", "thrift")
    idl = REPOSITORY / "thrift" / "admin.thrift"  # it includes proxy.thrift
    subprocess.run([compiler, "-nowarn", "-r", "--gen", "py", "-out", generated.name, idl], check=True)
    sys.path.insert(0, generated.name)


@pytest.fixture(scope="session")
def binary(tmp_path_factory):
    if "TABLETD" in os.environ:
        return os.environ["TABLETD"]
    path = tmp_path_factory.mktemp("bin") / "tabletd"
    subprocess.run(["go", "build", "-o", path, "./cmd/tabletd"], cwd=REPOSITORY, check=True)
    return path


@pytest.fixture
def server(binary, tmp_path):
    """A running server: its `thrift` and `http` addresses, and root's `password`."""
    password = secrets.token_hex()
    command = [binary, "serve", "--data-dir", tmp_path, "--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0"]
    environment = os.environ | {"TABLETD_ROOT_PASSWORD": password}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
        try:
            ready = process.stdout.readline()
            assert ready, "the server did not start: see its standard error"
            yield SimpleNamespace(**json.loads(ready), password=password)
        finally:
            process.kill()  # the data is thrown away, so there is nothing to flush
