"""`deepvfa report`, on synthetic run directories with known scores."""

import shutil
from html.parser import HTMLParser

import pytest

from deepvfa.runs.tensorboard_log import list_event_files
from tests.support.outputs import read_csv
from tests.support.synthetic_runs import write_runs


@pytest.mark.slow
def test_report_tabulates_iqm_and_counts_diverged_runs(run_cli, tmp_path):
    write_runs(tmp_path / "runs/a", "algo.lr=0.1", [1, 2, 3, 4, 5, 6, 7, 1000])
    write_runs(tmp_path / "runs/b", "algo.lr=0.2", [None, 20, 30, 40])
    write_runs(tmp_path / "runs/c", "algo.lr=0.4", [None, None, 900, 900])
    write_runs(tmp_path / "runs/d", "algo=qrc", [9])
    result = run_cli("report", "runs", "runs/a", "--out", "output")
    output_directory = tmp_path / "output"
    table = read_csv(output_directory / "table.csv")
    assert [[row[key] for key in ("settings", "iqm", "seeds", "diverged")] for row in table] == [
        ["dqn lr=0.2", "25.0", "4", "1"],
        ["qrc lr=0.001", "9.0", "1", "0"],
        ["dqn lr=0.1", "4.5", "8", "0"],
        ["dqn lr=0.4", "", "4", "2"],
    ]
    assert float(table[2]["low"]) < 4.5 < float(table[2]["high"]) and table[1]["low"] == ""
    assert "dqn lr=0.4    diverged" in result.out
    curve_rows = [row for row in read_csv(output_directory / "curves.csv") if row["settings"] == "dqn lr=0.2"]
    assert [(row["step"], row["iqm"]) for row in curve_rows] == [("50.0", "12.5"), ("100.0", "25.0")]
    assert len(read_csv(output_directory / "runs.csv")) == 17
    for name in ("curves", "step_sizes"):
        assert (output_directory / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (output_directory / f"{name}.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.slow
def test_report_normalizes_atari_scores_and_separates_protocols(run_cli, tmp_path):
    write_runs(tmp_path / "runs/a", "env=atari env.game=pong", [14.6, 14.6])
    write_runs(tmp_path / "runs/b", "env=atari env.game=breakout", [1.7, 1.7])
    write_runs(tmp_path / "runs/c", "env=atari env.game=boxing", [48.1, 48.1])
    write_runs(tmp_path / "runs/d", "env=atari env.game=pong env.protocol=noop", [-20.7])
    run_cli("report", "runs")
    sticky_row, noop_row = read_csv(tmp_path / "runs/report/atari.csv")
    assert [float(sticky_row[key]) for key in ("median", "mean", "iqm", "games")] == pytest.approx([1, 5 / 3, 1.5, 3])
    assert "noop" in noop_row["table"]
    assert (float(noop_row["mean"]), noop_row["games"]) == (0, "1")
    assert len(read_csv(tmp_path / "runs/report/table.csv")) == 4


@pytest.mark.slow
def test_report_lists_and_skips_unfinished_and_corrupt_runs(run_cli, tmp_path):
    runs_directory = tmp_path / "runs"
    write_runs(runs_directory, "", range(7))
    write_runs(runs_directory / "stopped", "algo.lr=1", [1], status="interrupted")
    shutil.copytree(runs_directory / "0", runs_directory / "copy")
    (runs_directory / "2/summary.json").unlink()
    (runs_directory / "3/summary.json").write_text('{"status": "fini')
    (runs_directory / "4/config.yaml").write_text("algo: [")
    (event_path,) = list_event_files(runs_directory / "5")
    event_path.write_bytes(event_path.read_bytes()[:-60])
    list_event_files(runs_directory / "6")[0].unlink()
    result = run_cli("report", runs_directory)
    assert read_csv(runs_directory / "report/table.csv")[0]["seeds"] == "2"
    reasons = dict(line.split(maxsplit=1) for line in result.out.splitlines() if line.startswith("runs/"))
    expected_reasons = {
        "runs/2": "unfinished",
        "runs/3": "corrupt",
        "runs/4": "corrupt",
        "runs/5": "corrupt",
        "runs/6": "missing",
        "runs/copy": "duplicates",
        "runs/stopped/0": "interrupted",
    }
    assert reasons.keys() == expected_reasons.keys()
    for name, expected in expected_reasons.items():
        assert expected in reasons[name]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing", "not a directory"),
        ("empty", "none was found"),
        ("runs --metric eval/retrun", "did you mean 'eval/return'"),
    ],
)
def test_report_prints_error_without_results(arguments, message, run_cli, tmp_path):
    (tmp_path / "empty").mkdir()
    write_runs(tmp_path / "runs", "", [1])
    result = run_cli("report", *arguments.split())
    assert result.code == 2 and message in result.err


@pytest.mark.slow
def test_report_escapes_names_and_embeds_images(run_cli, tmp_path):
    name = "=1+1<script>$x^$"
    write_runs(tmp_path / name, "env=gymnasium env.id='<b>$\\frac$'", [1, 2])
    (tmp_path / name / "1/summary.json").unlink()
    assert run_cli("report", name, "--out", "output").code == 0
    assert read_csv(tmp_path / "output/runs.csv")[0]["run"] == f"'{name}/0"
    elements, text_nodes, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: elements.append((tag, dict(attributes)))
    parser.handle_data = text_nodes.append
    parser.feed((tmp_path / "output/report.html").read_text())
    assert f"{name}/1" in text_nodes
    assert not {"script", "b", "link"} & {tag for tag, _ in elements}
    assert [attributes["src"][:15] for tag, attributes in elements if tag == "img"] == ["data:image/png;"]


@pytest.mark.slow
def test_report_pools_seeds_that_differ_in_eval_clip(run_cli, tmp_path):
    write_runs(tmp_path / "runs", "", [1, 2])
    config_path = tmp_path / "runs/0/config.yaml"
    config_path.write_text(config_path.read_text().replace("clip: false", "clip: true"))
    run_cli("report", "runs")
    assert [row["seeds"] for row in read_csv(tmp_path / "runs/report/table.csv")] == ["2"]
