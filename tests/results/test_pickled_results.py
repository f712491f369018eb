import pickle

import servers
from support import history, report_with, state_of


def train(config):
    report_with("saved", {"loss": 1})


def test_the_results_of_a_run_on_a_bucket_pickle_without_its_keys(fit, bucket):
    results = fit(train, storage_path=bucket.uri, storage_options=bucket.storage_options)
    pickled = pickle.dumps(results)
    assert servers.SECRET.encode() not in pickled
    [result] = pickle.loads(pickled)
    assert (history(result, "loss"), state_of(result.checkpoint)) == ([1], "saved")
