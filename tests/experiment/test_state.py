"""The fold over a journal's records."""

import pytest

from steadytune.errors import DamagedError
from steadytune.experiment import records as r
from steadytune.experiment.fold import fold
from steadytune.experiment.history import LastValues

STARTED = r.Started("a", attempt=1)
REPORTED = r.Reported("a", {}, iteration=1, took=0.0, total=0.0)


@pytest.mark.parametrize(
    ("records", "complaint"),
    [
        ([REPORTED], "reports a result, but it is not running"),
        ([STARTED, r.Exited("a"), REPORTED], "reports a result, but it is not running"),
        ([STARTED, r.Amended("a", {})], "has its last result amended, but it has no result"),
        ([STARTED, r.Staged("a", "a/0", r.Manifest({}))], "saves a checkpoint, but it has no"),
        ([r.Settled("a")], "changes its status, but none was decided"),
    ],
)
def test_records_in_an_impossible_order_are_damage(records, complaint):
    created = r.Created("a", name="a", folder="a", config={})
    entries = [r.Entry(0.0, 0.0, [created]), r.Entry(0.0, 0.0, records)]
    with pytest.raises(DamagedError, match=f"in entry 2, trial a {complaint}"):
        fold(entries)


@pytest.mark.parametrize(
    "record",
    [
        r.Started("another", attempt=1),
        r.Stored("a", "a/0"),
        r.Exited("a"),
        r.Decided("a", r.Status.RUNNING, r.Cause.STARTED, ""),
    ],
    ids=["unknown trial", "unknown checkpoint", "no attempt", "illegal status"],
)
def test_a_record_that_does_not_follow_from_the_earlier_ones_is_damage(record):
    created = r.Created("a", name="a", folder="a", config={})
    ended = [r.Decided("a", r.Status.TERMINATED, r.Cause.PRUNED, ""), r.Settled("a")]
    with pytest.raises(DamagedError, match=f"in entry 1, {type(record).__name__} does not follow"):
        fold([r.Entry(0.0, 0.0, [created, *ended, record])])


def test_an_amendment_outlives_the_loss_of_a_clone_that_was_made_at_its_result():
    records = []
    for trial in "ba":
        key = f"{trial}/0"
        records += [r.Created(trial, name=trial, folder=trial, config={}), r.Started(trial, 1)]
        records += [r.Reported(trial, {"loss": 1.0}, 1, 1.0, 1.0)]
        records += [r.Staged(trial, key, r.Manifest({})), r.Stored(trial, key)]
    records += [r.Cloned("a", donor="b", checkpoint="b/0", config={})]
    records += [r.Amended("a", {"loss": 2.0}), r.Lost("b", "b/0", "damaged"), r.Rewound("a", 1)]
    last_values = LastValues("loss")
    state = fold([r.Entry(0.0, 0.0, records)], [last_values])
    assert state.trials["a"].last.metrics == {"loss": 2.0}
    assert last_values.values["a"] == 2.0
