"""Reading answers in tests."""

from opfinder.model import walk


def names(answer, role=None):
    return [node.name for node in walk(answer.nodes) if role in (None, node.role)]


def node(answer, name):
    """The mention that is expanded, if one is."""
    return max(
        (found for found in walk(answer.nodes) if found.name == name), key=lambda found: len(found.children)
    )


def best(answer):
    return {device: nodes[0].name for device, nodes in answer.answer.items() if nodes}


def line_of(answer, place):
    return answer.source.local_file(place.path).read_text().split("\n")[place.line - 1]
