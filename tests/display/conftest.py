import itertools

import pytest
from browser import chromium, dashboard_of
from journals import RunBuilder

_numbers = itertools.count()


@pytest.fixture(scope="session")
def one_browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as page:
        yield page


@pytest.fixture
def page(one_browser):
    """The tab, as a desktop's with a light theme. Its console must stay empty."""
    one_browser.browser.get_log("browser")
    one_browser.requests()
    yield one_browser
    logged = one_browser.browser.get_log("browser")
    one_browser.browser.get("about:blank")
    one_browser.devtools("Emulation.clearDeviceMetricsOverride", {})
    one_browser.devtools("Emulation.setTouchEmulationEnabled", {"enabled": False})
    one_browser.devtools("Emulation.setEmulatedMedia", {"features": []})
    assert logged == []


@pytest.fixture(scope="session")
def storage(tmp_path_factory):
    """A storage path that `dashboard` serves. Tests add experiments to it."""
    folder = tmp_path_factory.mktemp("storage")
    RunBuilder(folder / "first").close()
    return folder


@pytest.fixture(scope="session")
def dashboard(storage):
    with dashboard_of(storage) as served:
        yield served


@pytest.fixture
def new_run(storage):
    """Begins an experiment in `storage`. The builder's `key` is the run's in the dashboard."""

    def begin(name="exp", **settings):
        folder = storage / f"{name}{next(_numbers)}"
        writer = RunBuilder(folder, **{"metric": "score", "mode": "max"} | settings)
        writer.key = f"{folder.name}/1"
        return writer

    return begin
