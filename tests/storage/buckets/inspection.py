"""What a bucket holds by boto3's account, and ways to act while `fit` runs."""

import contextlib
import json
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from interruption.jobs import check_history
from support import history, state_of

import steadytune as tune

ONE_KEPT = "checkpoint_config=tune.CheckpointConfig(num_to_keep=1)"
_BESIDE_CHECKPOINTS = re.compile(
    r"exp/runs/\d+/(journal(-merged)?/[\d-]+\.jsonl|(pickles|objects)/[^/]+\.pkl)"
    r"|exp/[^/]+/(params\.json|result\.json|progress\.csv|error\.txt|std(out|err)(\.log)?|[^/]+\.log)"
    r"|exp/[^/]+/events\.out\.tfevents\.0\.steadytune"
)


def read(bucket, path):
    key = path.removeprefix(f"{bucket.uri}/")
    return bucket.client().get_object(Bucket=bucket.name, Key=key)["Body"].read()


def is_checkpoint_upload(request):
    return request.method == "PUT" and "/checkpoint_" in request.path


def is_flush(request):
    return request.is_conditional and "/journal/" in request.path


def workspaces():
    return sorted(Path(tempfile.gettempdir()).glob("steadytune-*/*"))


def check_tidy(bucket, results):
    """The bucket has the kept checkpoints, the exports in full, the run's own files and no more."""
    kept = {each.path for result in results for each, _ in result.best_checkpoints}
    kept |= {result.checkpoint.path for result in results if result.checkpoint}
    with contextlib.suppress(ValueError, RuntimeError):  # if it has no metric
        kept.add(results.get_best_checkpoint().path)
    keys = bucket.keys()
    others = [key for key in keys if not _BESIDE_CHECKPOINTS.fullmatch(key)]
    assert {"/".join([bucket.uri, *key.split("/")[:3]]) for key in others} == kept
    assert sum("/definition-" in key for key in keys) == 1
    assert not bucket.client().list_multipart_uploads(Bucket=bucket.name).get("Uploads")
    for result in results:
        lines = read(bucket, f"{result.path}/result.json").splitlines()
        assert [json.loads(line)["training_iteration"] for line in lines] == history(result)
        assert len(read(bucket, f"{result.path}/progress.csv").splitlines()) == len(lines) + 1
        assert json.loads(read(bucket, f"{result.path}/params.json")) == result.config


def check_finished(bucket, steps, trials=1):
    """For the trainables in `interruption.workloads`."""
    results = tune.load(f"{bucket.uri}/exp")
    assert [(r.status, check_history(r)) for r in results] == [("TERMINATED", steps)] * trials
    assert [state_of(result.checkpoint)["step"] for result in results] == [steps] * trials
    check_tidy(bucket, results)
    return results


@contextlib.contextmanager
def meanwhile(function, then):
    """Run `function` beside the block. `then` runs even if it fails, so that the block can end."""

    def run():
        try:
            function()
        finally:
            then()

    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(run)
        yield
        outcome.result()
