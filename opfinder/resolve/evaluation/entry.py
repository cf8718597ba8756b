"""The frame in which a query's call enters the source."""

from __future__ import annotations

from opfinder.resolve.evaluation.comparison import Comparer
from opfinder.resolve.evaluation.frame import Frame, received_by
from opfinder.resolve.linking.graph import Graph
from opfinder.resolve.linking.steps import Link, TrailStep
from opfinder.resolve.queries.start import Start


def entry_frame(graph: Graph, comparer: Comparer, start: Start, root: TrailStep) -> Frame:
    given = start.given
    if instance := start.instance:
        given = given._replace(this=Frame(graph, comparer, instance.of, lambda: [instance.given]).result)
    return Frame(graph, comparer, root, lambda: [received_by(Link(root, form=start.form), given)])
