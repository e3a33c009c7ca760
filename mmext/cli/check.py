"""The command that reads a config's data ahead of a run."""

import typer

from mmext.cli.options import Config, DataRoot, Overrides, TakesOverrides, load_config

app = typer.Typer()


@app.command(cls=TakesOverrides)
def check(config: Config, data_root: DataRoot = None, overrides: Overrides = None) -> None:
    """Read all of a config's data, and print the counts and every problem.

    Example: mmext check spcl_r50_1xb64-50e_own --data-root crops
    """
    cfg = load_config(config, overrides, data_root)
    from mmext.commands.check import check_data

    reports = check_data(cfg)
    for split, report in reports.items():
        print(f"{split}: {report.samples} read, {len(report.problems)} problems")
        for problem in report.problems:
            print(f"  {problem}")
    raise typer.Exit(any(report.problems for report in reports.values()))
