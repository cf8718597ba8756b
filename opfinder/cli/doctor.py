"""`opfinder doctor`."""

from opfinder.cli.common import ExtraOption, JsonOption, SourceOption, indexed, reporting_errors


def doctor(source: SourceOption = None, extra: ExtraOption = None, as_json: JsonOption = False) -> None:
    """Report the source in use, torch, the devices, the cache, and how much of the source resolves."""
    from dataclasses import asdict

    from opfinder.render.coverage import print_coverage
    from opfinder.render.doctor import environment_json, print_environment
    from opfinder.render.json import json_line
    from opfinder.runtime.doctor import describe_environment

    with reporting_errors(as_json):
        finder = indexed(source, extra)
        environment, coverage = describe_environment(finder.workspace), finder.coverage()
    if as_json:
        print(json_line({**environment_json(environment), "coverage": asdict(coverage)}))
    else:
        print_environment(environment)
        print_coverage(coverage)
