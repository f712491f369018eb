import pytest
import servers
from storage.short_waits import shorten_waits


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    shorten_waits(monkeypatch.setattr)


@pytest.fixture(scope="session")
def azurite(tmp_path_factory):
    """The endpoint of an account in Azure's emulator."""
    if not servers.find_azurite():
        pytest.skip("Azurite is not installed")
    with servers.azurite_server(tmp_path_factory.mktemp("azurite")) as endpoint:
        yield endpoint
