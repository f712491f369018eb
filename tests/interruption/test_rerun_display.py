import re


def test_a_rerun_says_what_is_left_and_how_long_it_took_itself(fit, capsys):
    def run(trials):
        fit(lambda config: 1, num_samples=trials, resume=True, verbose=1)
        return capsys.readouterr().out

    assert re.search(r"Finished in [\d.]+s: 2 trials", run(2))
    again = run(2)
    assert "The run has already finished its 2 trials." in again
    assert "continues" not in again
    own, total = re.search(
        r"Finished in ([\d.]+)s \(([\d.]+)s with earlier calls\)", again
    ).groups()
    assert float(own) <= float(total)
    assert "The run continues: 2 trials finished, 3 to go on." in run(5)
