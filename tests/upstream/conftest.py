import shutil
import subprocess

import pytest


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl to make a certificate")
    path = tmp_path_factory.mktemp("tls") / "provider.pem"
    options = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=provider.test"
    names = ["-addext", "subjectAltName=DNS:provider.test,IP:127.0.0.1", "-keyout", path, "-out", path]
    subprocess.run(["openssl", "req", *options.split(), *names], check=True, capture_output=True)
    return path
