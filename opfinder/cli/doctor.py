"""`opfinder doctor`."""

from opfinder.cli.common import ExtraOption, JsonOption, SourceOption
from opfinder.cli.output import print_rendering, view_options
from opfinder.cli.streams import open_quietly, reporting_errors
from opfinder.render.doctor import doctor_json, doctor_lines
from opfinder.render.json import json_line
from opfinder.runtime.doctor import describe_environment


def doctor(source: SourceOption = None, extra: ExtraOption = None, as_json: JsonOption = False) -> None:
    """Report the source in use, torch, the devices, the cache, and how much of the source resolves."""

    with reporting_errors(as_json):
        finder = open_quietly(source, extra)
        environment, coverage = describe_environment(finder.workspace), finder.coverage()
    if as_json:
        print(json_line(doctor_json(environment, coverage)))
    else:
        print_rendering(doctor_lines(environment, coverage, view_options().width))
