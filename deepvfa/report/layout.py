"""Arranges a study's tables and figures into the files of a report."""

from pathlib import Path

from deepvfa.core.formatting import format_table
from deepvfa.report import figures, tables
from deepvfa.report.csv_export import write_csv_files
from deepvfa.report.html_report import Image, render_html
from deepvfa.report.latex import render_latex
from deepvfa.report.study import Study
from deepvfa.report.tables import Table


def write_files(study: Study, title: str, output_directory: Path) -> str:
    """Write all files of the report, and return its tables as text for the terminal."""

    def save_images(file_stem: str, heading: str, panels: list[figures.Panel], caption: str) -> list[Image]:
        png = figures.save_figure(
            panels, output_directory / file_stem, [item.best_group.algorithm for item in study.selections]
        )
        return [Image(heading, png, caption)] if png else []

    overview_tables = tables.build_overview_tables(study)
    aggregate_tables = [tables.build_aggregate_table(study, suite) for suite in study.suites]
    improvement_tables = [tables.build_improvement_table(study, suite) for suite in study.suites if suite.improvements]
    score_tables = [tables.build_score_table(study, comparison) for comparison in study.comparisons]
    exclusion_tables = [tables.build_exclusion_table(study)] if study.excluded_runs else []
    curve_images = save_images(
        "curves",
        "Learning curves",
        figures.build_learning_curve_panels(study),
        "The settings and seeds are those of the table above, as are the marks.",
    )
    profile_images = save_images(
        "profiles",
        "Performance profiles",
        figures.build_profile_panels(study),
        "The fraction of runs whose normalized score exceeds each threshold.",
    )
    sensitivity_images = save_images(
        "step_sizes",
        "Sensitivity to the learning rate",
        figures.build_sensitivity_panels(study),
        "Each point has all seeds. A line has a gap where more than a quarter of them diverged.",
    )
    sections: dict[str, list[Table | Image]] = {
        "Results": [*overview_tables, *curve_images],
        "Aggregates": [*aggregate_tables, *profile_images, *improvement_tables],
        "All settings": [*sensitivity_images, *score_tables],
        "Excluded runs": [*exclusion_tables],
    }
    html = render_html(title, {heading: items for heading, items in sections.items() if items})
    (output_directory / "report.html").write_text(html, encoding="utf-8")
    latex = render_latex([*overview_tables, *aggregate_tables, *improvement_tables])
    (output_directory / "tables.tex").write_text(latex, encoding="utf-8")
    write_csv_files(output_directory, study)

    # With one environment and no selection, the other tables would only repeat its score table.
    needs_summary = len(study.comparisons) > 1 or len(study.selections) < len(study.comparisons[0].seed_groups)
    summary_tables = [*overview_tables, *aggregate_tables] if needs_summary else []
    return _format_text([*score_tables, *summary_tables, *exclusion_tables])


def _format_text(text_tables: list[Table]) -> str:
    sections = [
        f"{table.title}\n{format_table(table.header, [list(map(str, row)) for row in table.rows])}"
        for table in text_tables
    ]
    notes = {f"{mark} {note}": None for table in text_tables for mark, note in table.list_notes()}
    return "\n\n".join([*sections, "\n".join(notes)]).rstrip()
