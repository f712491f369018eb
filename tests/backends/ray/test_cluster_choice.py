"""When the Ray backend is chosen, what it imports, and what it says to bad input."""

import os
import sys

import cluster_jobs as jobs
import pytest
import servers
from cluster_jobs import load, search

import steadytune as tune

pytestmark = pytest.mark.heavy


def test_ray_address_chooses_the_cluster_and_none_of_rays_libraries_is_imported(
    cluster, node, tmp_path
):
    driver = cluster.driver()
    driver.call(search, jobs.tell_modules, {}, tmp_path)
    [result] = load(tmp_path)
    assert result.metrics["node"] == node.id
    for modules in (driver.call(jobs.modules), result.metrics["modules"].split()):
        assert "ray" in modules
        assert not {"ray.tune", "ray.train", "ray.air"} & set(modules)
    assert driver.call(jobs.where) == "local"  # it has disconnected
    driver.close()


def test_ray_init_chooses_the_cluster_and_stays_connected(node, driver, tmp_path):
    driver.call(search, jobs.tell_modules, {}, tmp_path)
    assert load(tmp_path)[0].metrics["node"] == node.id
    assert driver.call(jobs.where) != "local"


def test_a_local_run_never_imports_ray(cluster, tmp_path):
    driver = cluster.driver(with_address=False)
    driver.call(search, jobs.tell_modules, {}, tmp_path)
    assert "ray" not in driver.call(jobs.modules) + load(tmp_path)[0].metrics["modules"].split()
    driver.close()


def test_without_ray_the_error_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(ImportError, match="pip install ray"):
        search(jobs.walk, {}, tmp_path, backend=tune.RayBackend())


def test_an_address_that_does_not_answer_is_named_with_the_fix(cluster, tmp_path):
    address = f"127.0.0.1:{servers.free_port()}"
    driver = cluster.driver(with_address=False)
    with pytest.raises(tune.TuneError, match=f"No Ray cluster answers at '{address}'.*ray start"):
        driver.call(search, jobs.walk, {}, tmp_path, backend=tune.RayBackend(address))
    driver.close()


def test_another_address_than_the_connected_one_is_refused(driver, tmp_path):
    backend = tune.RayBackend(f"127.0.0.1:{servers.free_port()}")
    with pytest.raises(ValueError, match=r"is connected to Ray at .*ray\.shutdown"):
        driver.call(search, jobs.walk, {}, tmp_path, backend=backend)


def test_a_module_missing_on_a_node_is_named_with_the_fix(node, driver, tmp_path):
    (tmp_path / "only_on_the_driver.py").write_text("def train(config):\n    return 1\n")
    driver.call(jobs.search_with_module, tmp_path, tmp_path)
    [result] = load(tmp_path)
    assert result.status == "ERROR"
    assert "cannot import 'only_on_the_driver'" in result.reason
    assert "install it on every node" in str(result.error)


@pytest.mark.parametrize("module", ["steadytune", "obstore"])
def test_a_node_that_lacks_our_own_packages_stops_the_run_with_the_fix(
    odd_node, driver, bucket, tmp_path, module
):
    (tmp_path / "sitecustomize.py").write_text(f"import sys\nsys.modules[{module!r}] = None\n")
    path = os.pathsep.join([str(tmp_path), driver.call(os.getenv, "PYTHONPATH")])
    odd_node(resources={"bare": 1}, variables={"PYTHONPATH": path})
    with pytest.raises(tune.TuneError, match="every node") as raised:
        driver.call(search, jobs.walk, {"steps": 1}, bucket.uri, resources={"bare": 1})
    assert module in str(raised.value)
