"""A script that still calls Ray's own `report` loses no result."""

import pytest


@pytest.mark.heavy
def test_rays_own_calls_report_save_and_describe_the_trial(run):
    pytest.importorskip("ray.tune")
    source = """
        import tempfile
        from ray.tune import report

        def train(config):
            import ray.train, ray.tune
            with tempfile.TemporaryDirectory() as folder:
                open(f"{folder}/state", "w").close()
                report({"got": 1}, checkpoint=ray.tune.Checkpoint.from_directory(folder))
            got = []
            for package in (ray.tune, ray.train):
                with package.get_checkpoint().as_directory() as folder:
                    got.append(os.listdir(folder))
                trial = package.get_context().get_trial_id()
                got.append(trial == tune.get_context().get_trial_id())
            ray.train.report({"got": got})

        show([search(train), tune.load("results/run")[0].metrics["training_iteration"]])
    """
    assert run(source) == [[[["state"], True] * 2], 2]
