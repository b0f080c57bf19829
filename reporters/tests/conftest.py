from collections.abc import Iterator

import pytest

from servers import APPLICATIONS, Application, Servers


@pytest.fixture(scope="session")
def servers() -> Iterator[Servers]:
    with Servers() as servers:
        servers.start_databases()
        yield servers


@pytest.fixture(scope="session")
def running() -> dict[str, Application]:
    return {}


@pytest.fixture(params=APPLICATIONS)
def app(
    request: pytest.FixtureRequest, servers: Servers, running: dict[str, Application]
) -> Application:
    name = request.param
    if name not in running:
        starting = servers.application(name, SEAWALL_REPORT_DATABASE="shop")
        running[name] = servers.enter_context(starting)
    return running[name]
