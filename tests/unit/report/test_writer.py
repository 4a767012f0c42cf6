"""Selection, aggregates, labels and file formats of `write_report`, on run directories with known scores."""

import pytest

import deepvfa
from tests.support.outputs import read_csv
from tests.support.synthetic_runs import write_runs


@pytest.fixture(scope="module")
def runs_directory(tmp_path_factory):
    """On CartPole, lr=0.2 has the best final value, lr=0.1 the best area, and lr=0.4 the best seed 0."""
    directory = tmp_path_factory.mktemp("runs")
    for index, (overrides, scores) in enumerate(
        {
            "algo.lr=0.1": [(40, 40), (40, 40)],
            "algo.lr=0.2": [(0, 50), (0, 70)],
            "algo.lr=0.4": [(0, 80), (0, 10)],
            "algo=qrc": [20, 60],
            "env=acrobot": [-100, -200],
            "env=acrobot algo=qrc": [-300, -500],
        }.items()
    ):
        write_runs(directory / str(index), overrides, scores)
    return directory


def read_columns(path, *names):
    return [tuple(row[name] for name in names) for row in read_csv(path)]


@pytest.mark.parametrize(
    ("options", "expected_row", "expected_cell"),
    [
        ({}, ("0.2", "60.0", "2", "1", ""), "60* [50, 70]"),
        ({"select_by": "auc"}, ("0.1", "40.0", "2", "1", "algo.lr"), "40*^ [40, 40]"),
        ({"selection_seeds": [0]}, ("0.4", "10.0", "1", "0", "algo.lr"), "10^"),
    ],
)
def test_overview_has_selected_setting(options, expected_row, expected_cell, runs_directory, tmp_path):
    report = deepvfa.write_report(runs_directory, tmp_path, **options)
    columns = ("algorithm", "environment", "algo.lr", "iqm", "seeds", "selected_on_same_seeds", "at_grid_edge")
    rows = read_columns(tmp_path / "overview.csv", *columns)
    assert len(rows) == 4 and ("dqn", "CartPole-v1", *expected_row) in rows
    assert [row["algo.lr"] for row in read_csv(tmp_path / "table.csv") if row["selected"] == "1"] == [expected_row[0]]
    assert f"dqn        {expected_cell} " in str(report).partition("Final eval/return")[2]


def test_selection_minimizes_errors_over_chosen_key(tmp_path):
    for gamma, error in [(0.5, 3), (0.7, 1), (0.9, None)]:
        write_runs(tmp_path / str(gamma), f"algo=td env=boyan algo.gamma={gamma}", [error], tag="error/rmsve")
    report = deepvfa.write_report(tmp_path, metric="error/rmsve", select_over="algo.gamma")
    assert read_columns(report.path / "overview.csv", "algorithm", "algo.gamma", "at_grid_edge") == [("td", "0.7", "")]


@pytest.mark.parametrize(
    ("reference_scores", "expected_means"),
    [
        (None, [((0.6 + 1) / 2 + (1 + 0.75) / 2) / 2, (0.8 / 2 + 0.5 / 2) / 2]),
        ({"CartPole-v1": (0, 100), "Acrobot-v1": (-500, 0)}, [(0.6 + 0.7) / 2, (0.4 + 0.2) / 2]),
    ],
)
def test_aggregates_normalize_selected_settings(reference_scores, expected_means, runs_directory, tmp_path):
    deepvfa.write_report(runs_directory, tmp_path, reference_scores=reference_scores)
    assert [float(row["mean"]) for row in read_csv(tmp_path / "aggregates.csv")] == pytest.approx(expected_means)
    assert read_columns(tmp_path / "aggregates.csv", "selected_on_same_seeds") == [("1",), ("0",)]
    assert read_columns(tmp_path / "improvement.csv", "algorithm", "baseline", "probability") == [
        ("dqn", "qrc", "0.875")
    ]


def test_labels_stay_text_in_every_format(runs_directory, run_cli, tmp_path):
    labels = ["--label", "dqn", r"=A1 & <b>\input{x}_50%", "--label", "Acrobot-v1", "[$x^2$]"]
    assert run_cli("report", runs_directory, "--out", ".", "--selection-seeds", "0", *labels).code == 0
    latex, html = ((tmp_path / name).read_text() for name in ("tables.tex", "report.html"))
    assert (
        r"=A1 \& \textless{}b\textgreater{}\textbackslash{}input\{x\}\_50\% & 10$^{{\wedge}}$ & \textbf{$-$150}"
        in latex
    )
    assert r"algorithm & CartPole-v1 & {[}\$x\textasciicircum{}2\${]} \\" in latex
    assert "=A1 &amp; &lt;b&gt;" in html and "<b>" not in html
    row = read_csv(tmp_path / "table.csv")[0]
    assert (row["settings"], row["label"]) == ("dqn lr=0.2", r"'=A1 & <b>\input{x}_50% lr=0.2")


def test_report_deletes_outdated_files(runs_directory, tmp_path):
    deepvfa.write_report(runs_directory, tmp_path)
    assert (tmp_path / "improvement.csv").exists()
    deepvfa.write_report(runs_directory / "0", tmp_path)
    assert not (tmp_path / "improvement.csv").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"select_by": "best"}, "select_by=best should be one of final, auc"),
        ({"select_over": ["algo.gama"]}, "did you mean 'algo.gamma'"),
        ({"selection_seeds": 3}, "should be a list of seeds"),
        ({"selection_seeds": [7]}, "has none of the seeds of dqn on CartPole-v1"),
        ({"selection_seeds": range(2)}, "leaves no seed to score dqn lr=0.2"),
        ({"labels": {"dqm": "DQN"}}, "did you mean 'dqn'"),
        ({"labels": {"dqn": "qrc"}}, "renames both 'dqn' and 'qrc'"),
        ({"reference_scores": {"CartPole": (0, 1)}}, "did you mean 'CartPole-v1'"),
        ({"reference_scores": {"CartPole-v1": 500}}, "should be two finite numbers"),
        ({"reference_scores": {"CartPole-v1": (500, 0)}}, "should be a worse eval/return, then a better one"),
    ],
)
def test_invalid_option_raises_input_error_and_writes_nothing(options, message, runs_directory, tmp_path):
    with pytest.raises(deepvfa.InputError, match=message):
        deepvfa.write_report(runs_directory, tmp_path / "report", **options)
    assert not list(tmp_path.iterdir())
