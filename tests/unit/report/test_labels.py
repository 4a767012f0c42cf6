from deepvfa.report.labels import find_distinguishing_keys


def test_distinguishing_keys_omit_keys_determined_by_others():
    configs = [{"algo.name": name, "algo.rule": name, "algo.lr": lr, "algo.beta": lr} for name in "xy" for lr in "12"]
    assert find_distinguishing_keys(configs) == ["algo.name", "algo.lr"]
