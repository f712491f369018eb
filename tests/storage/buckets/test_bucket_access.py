"""The ways to name a bucket, to move between machines and stores, and to get either wrong."""

import shutil
import subprocess
from pathlib import Path

import pytest
from interruption.jobs import check_history
from interruption.workloads import train
from servers import KEY, SECRET
from storage.buckets.inspection import ONE_KEPT, check_finished, check_tidy, read, workspaces
from support import history, report_with, state_of, wait_for

import steadytune as tune
from steadytune.errors import DamagedError, StorageError
from steadytune.storage.journal.format import Header, seal
from steadytune.storage.journal.reader import Reader
from steadytune.storage.stores.locations import open_store


def count(config):
    start = state_of(tune.get_checkpoint(), 0)
    for step in range(start + 1, 7):
        print("step", step)
        assert step != 3 or start or not config.get("fails"), "on purpose"
        report_with(step, {"step": step})


BAD_INPUT = {
    "missing bucket": "the bucket does not exist",
    "wrong keys": "the keys are wrong",
    "read-only": "Cannot write .* access denied",
    "unknown scheme": "'s4://' is unknown",
    "unconditional": "ignores conditional writes",
    "listing 403": "Cannot list .* access denied",
    "listing 500": "Cannot list .* server error",
}


@pytest.mark.parametrize("fault", BAD_INPUT)
def test_a_store_that_cannot_serve_is_named_before_any_trial(fit, bucket, proxy, tmp_path, fault):
    if fault == "wrong keys" and bucket.server == "moto":
        pytest.skip("moto checks no keys")
    wrong_uris = {"missing bucket": "s3://no-such-bucket", "unknown scheme": "s4://x"}
    uri = wrong_uris.get(fault, bucket.uri)
    options = bucket.through(proxy).storage_options
    if fault == "wrong keys":
        options["secret_access_key"] += "-mistyped"
    proxy.read_only = fault == "read-only"
    proxy.strip_conditions = fault == "unconditional"
    proxy.listing_status = int(fault[-3:]) if fault.startswith("listing") else None
    kind = ValueError if fault == "unknown scheme" else StorageError
    with pytest.raises(kind, match=BAD_INPUT[fault]) as raised:
        fit(lambda _: (tmp_path / "ran").touch(), storage_path=uri, storage_options=options)
    assert SECRET not in str(raised.value) and len(str(raised.value)) < 350
    assert not (tmp_path / "ran").exists() and not bucket.keys() and not workspaces()
    if fault not in ("read-only", "unconditional"):
        with pytest.raises(kind, match=BAD_INPUT[fault].replace("list ", "")):
            tune.Tuner.can_restore(f"{uri}/exp", storage_options=options)


@pytest.mark.parametrize("how", ["uri", "options", "pyarrow"])
def test_keys_work_however_they_are_given_and_are_never_stored(
    fit, bucket, proxy, monkeypatch, capfd, new_machine, how
):
    from pyarrow import fs

    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    host = proxy.endpoint.removeprefix("http://")
    root = bucket.uri
    query = ""
    given = {}
    if how == "uri":
        root = f"s3://{KEY}:{SECRET}@{bucket.name}"
        query = f"?endpoint_override={host}&scheme=http"
    elif how == "options":
        given["storage_options"] = bucket.through(proxy).storage_options
    else:
        root = bucket.name
        given["storage_filesystem"] = fs.S3FileSystem(
            access_key=KEY, secret_key=SECRET, endpoint_override=proxy.endpoint, region="us-east-1"
        )
    place = {"storage_path": root + query, "storage_options": None} | given
    (failed,) = fit(count, {"fails": True}, num_to_keep=1, verbose=1, log_to_file=True, **place)
    assert (failed.status, state_of(failed.checkpoint)) == ("ERROR", 2)
    new_machine()
    (result,) = tune.Tuner.restore(f"{root}/exp{query}", count, resume_errored=True, **given).fit()
    assert (history(result, "step"), state_of(result.checkpoint)) == ([1, 2, 3, 4, 5, 6], 6)
    assert proxy.count() and not workspaces()
    stored = b"".join(read(bucket, key) for key in bucket)
    assert b"step 1" in stored and b"step 6" in stored and b"on purpose" in stored
    assert SECRET not in f"{stored} {capfd.readouterr()} {result} {result.checkpoint}"


@pytest.mark.parametrize("kind", ["dir", "memory"])
def test_an_fsspec_filesystem_holds_an_experiment(fit, tmp_path, new_machine, kind):
    import fsspec

    if kind == "dir":
        filesystem = fsspec.filesystem("dir", path=str(tmp_path), target_protocol="file")
    else:
        filesystem = fsspec.filesystem("memory")
    place = {"storage_path": tmp_path.name, "storage_options": None}
    for limit in (2, 4):
        stop = {"step": limit}
        fit(count, stop=stop, resume=True, num_to_keep=1, storage_filesystem=filesystem, **place)
        new_machine()
    (result,) = tune.load(f"{tmp_path.name}/exp", storage_filesystem=filesystem)
    assert (history(result, "step"), state_of(result.checkpoint)) == ([1, 2, 3, 4], 4)
    assert len(filesystem.glob(f"{result.path}/checkpoint_*/*")) == 1


def test_a_finished_trial_reopens_on_another_machine_with_its_files_going_on(
    fit, bucket, new_machine
):
    for limit in (2, 4, 5):
        settings = {"stop": {"step": limit}, "resume": True, "log_to_file": "out.log"}
        results = fit(count, num_samples=2, num_to_keep=1, **settings)
        check_tidy(bucket, results)
        for result in results:
            steps = list(range(1, limit + 1))
            assert history(result, "step") == steps
            log = read(bucket, f"{result.path}/out.log").decode()
            assert log.splitlines() == [f"step {step}" for step in steps]
        new_machine()


def test_a_log_is_whole_after_a_run_goes_back_to_an_earlier_machine(new_job, bucket, new_machine):
    job = new_job()
    first = new_machine()
    noisy = """
        def noisy(config):
            print("attempt", os.environ["ATTEMPT"], flush=True)
            train(config)
    """
    run = f"{ONE_KEPT}, log_to_file='out.log', sync_config=tune.SyncConfig(sync_period=0.1)"
    job.write("noisy", steps=6, prelude=noisy, run=run)
    job.hold(2)
    job.hold(4)
    for attempt, machine in enumerate([first, new_machine()], 1):
        job.env |= {"ATTEMPT": str(attempt), "TMPDIR": str(machine)}
        driver = job.start()
        job.reach(2 * attempt)
        wait_for(
            lambda n=attempt: any(
                key.endswith("out.log") and b"attempt %d" % n in read(bucket, key) for key in bucket
            )
        )
        job.kill(driver)
        job.release(2 * attempt)
    job.env |= {"ATTEMPT": "3", "TMPDIR": str(first)}
    job.run()
    (result,) = check_finished(bucket, 6)
    assert read(bucket, f"{result.path}/out.log") == b"attempt 1\nattempt 2\nattempt 3\n"


def sync(bucket, source, target, tool):
    """`aws s3 sync`, or what it does."""
    if tool == "aws":
        command = ["aws", "--endpoint-url", bucket.endpoint, "s3", "sync", source, target]
        subprocess.run(command, check=True, capture_output=True)
    elif isinstance(source, Path):
        prefix = target.removeprefix(f"{bucket.uri}/")
        client = bucket.client()
        for path in filter(Path.is_file, source.rglob("*")):
            key = f"{prefix}/{path.relative_to(source)}"
            client.put_object(Bucket=bucket.name, Key=key, Body=path.read_bytes())
    else:
        prefix = source.removeprefix(f"{bucket.uri}/") + "/"
        client = bucket.client()
        for key in bucket:
            if key.startswith(prefix):
                path = target / key.removeprefix(prefix)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(client.get_object(Bucket=bucket.name, Key=key)["Body"].read())


# Against MinIO, the command sometimes stalls for 30 s.
@pytest.mark.parametrize("tool", ["botocore", pytest.param("aws", marks=pytest.mark.heavy)])
def test_a_copy_opens_and_resumes_in_either_direction(
    fit, bucket, tmp_path, caplog, monkeypatch, tool
):
    if tool == "aws" and not shutil.which("aws"):
        pytest.skip("the aws command is not installed")
    # MinIO's answer to "Expect: 100-continue" with an empty file can stall botocore.
    monkeypatch.setenv("BOTO_EXPERIMENTAL__NO_EMPTY_CONTINUE", "true")
    grid = {"side": str(tmp_path), "steps": 9, "x": tune.grid_search([0, 1])}
    places = [bucket.uri, tmp_path / "copy", f"{bucket.uri}/again"]
    paths = [f"{places[0]}/exp", places[1] / "exp", f"{places[2]}/exp"]
    for number, place in enumerate(places):
        if number:
            sync(bucket, paths[number - 1], paths[number], tool)
            steps = [state_of(result.checkpoint)["step"] for result in tune.load(paths[number])]
            assert steps == [2 * number] * 2
        stop = {"training_iteration": 2 * number + 2}
        settings = {"storage_path": place, "storage_options": None, "num_to_keep": 1}
        fit(train, grid, stop=stop, resume=True, **settings)
        assert [check_history(r) for r in tune.load(paths[number])] == [2 * number + 2] * 2
    assert not caplog.messages
    assert len([key for key in bucket if "again/" in key and "/checkpoint_" in key]) == 2


def test_a_searcher_warm_starts_from_a_bucket(fit, bucket):
    from steadytune.search.optuna import OptunaSearch

    def square(config):
        return {"loss": config["x"] ** 2}

    goal = {"metric": "loss", "mode": "min"}
    old = fit(square, {"x": tune.grid_search([0.25, 0.5])}, name="old", **goal)
    for name, source in {"by-uri": f"{bucket.uri}/old", "by-results": old}.items():
        search = OptunaSearch()
        space = {"x": tune.uniform(0, 1)}
        fit(square, space, name=name, search_alg=search, warm_start=[source], **goal)
        assert [trial.value for trial in search._ot_study.trials[:-1]] == [0.0625, 0.25]
        assert len(tune.Tuner.restore(f"{bucket.uri}/{name}", square).fit()) == 1


def test_a_warm_start_is_read_with_the_runs_storage_options(fit, bucket, proxy):
    settings = {
        "metric": "loss",
        "mode": "min",
        "search_alg": "optuna",
        "seed": 1,
        "num_samples": 2,
    }
    settings["storage_options"] = bucket.through(proxy).storage_options

    def draws(name, **more):
        results = fit(
            lambda config: {"loss": 0}, {"x": tune.uniform(0, 1)}, name=name, **settings, **more
        )
        return {result.config["x"] for result in results}

    old = draws("old")
    proxy.requests.clear()
    assert not old & draws("new", warm_start=f"{bucket.uri}/old")  # though their seed is the same
    assert any("old/runs/0001/journal/" in request.path for request in proxy.requests)


def test_a_manifest_name_that_would_leave_its_folder_is_refused(fit, bucket, tmp_path, caplog):
    fit(count, stop={"step": 2})
    store = open_store(f"{bucket.uri}/exp")
    entries = list(Reader(store, "runs/0001/journal").entries())
    staged = [r for entry in entries for r in entry.records if type(r).__name__ == "Staged"][-1]
    staged.manifest.files["../escaped"] = staged.manifest.files["state.json"]
    store.put(f"{staged.checkpoint.rpartition('/')[0]}/escaped", b"2")
    store.delete(["runs/0001/journal"])
    store.put("runs/0001/journal/00000001.jsonl", b"".join(map(seal, [Header(1), *entries])))
    with pytest.raises(DamagedError, match="would leave its folder"):
        tune.load(store.locate())[0].checkpoint.to_directory(tmp_path / "a/b")
    (result,) = fit(count, stop={"step": 3}, resume=True)
    assert history(result, "step") == [1, 2, 3]
    assert "would leave its folder" in caplog.text and "goes back to" in caplog.text
    assert not list(tmp_path.rglob("escaped"))
