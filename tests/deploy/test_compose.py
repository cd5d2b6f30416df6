"""Compose reads its file. test_monitoring.py runs the services in it."""

from pathlib import Path

import pytest

from tests.deploy.local import from_compose
from tests.deploy.manifests import COMPOSE_VARIABLES, compose_config, compose_services

pytestmark = pytest.mark.services


def test_compose_accepts_the_file_and_every_service_is_confined(tmp_path):
    services = compose_services(tmp_path)
    assert set(services) == {"checkrein", "redis", "prometheus", "grafana"}
    for service in services.values():
        assert service["read_only"] and service["mem_limit"] and service["healthcheck"]["test"]
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        # An engine would make an empty folder of a file that is missing.
        assert all(Path(each["source"]).is_file() for each in service["volumes"] if each["type"] == "bind")
    build = services["checkrein"]["build"]
    assert Path(build["context"], build["dockerfile"]).is_file()


@pytest.mark.parametrize("missing", COMPOSE_VARIABLES)
def test_no_secret_has_a_default(missing, tmp_path):
    resolved = compose_config(tmp_path, {name: text for name, text in COMPOSE_VARIABLES.items() if name != missing})
    assert resolved.returncode != 0
    assert missing in resolved.stderr


def test_the_compose_configuration_passes_check(tmp_path):
    checked = from_compose(compose_services(tmp_path)["checkrein"], tmp_path, upstream=None).check()
    assert checked.returncode == 0, checked.stderr
