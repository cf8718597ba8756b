"""The names that PyTorch's own documentation lists, read from its `docs/source`."""

import re

_MODULE = re.compile(r"\.\. (?:currentmodule|automodule|py:module|module)::\s*([\w.]+)")
_DIRECTIVE = re.compile(r"\s*\.\. auto(?:function|class|method|attribute|exception|data)::\s*([\w.]+)")
_WRITTEN_CLASS = re.compile(r"\.\. (?:py:)?class::\s*([\w.]+)")
_SUMMARY = re.compile(r"\s*\.\. autosummary::")
_ENTRY = re.compile(r"\s+~?([A-Za-z_][\w.]*)\s*")


def documented_names(tree):
    """For each entry, the spellings that Sphinx would try: in the page's module, and as it is written."""
    names = {}
    for page in sorted((tree / "docs/source").glob("*.rst")):
        modules, owner, in_summary = [], "", False
        for line in page.read_text().splitlines():
            in_summary = bool(_SUMMARY.match(line)) or (in_summary and line[:1] in ("", " "))
            owner = owner if line[:1] in ("", " ") else ""
            if written := _WRITTEN_CLASS.match(line):
                owner = written[1]
            elif module := _MODULE.match(line):
                modules.insert(0, module[1])
            elif entry := _DIRECTIVE.match(line) or (in_summary and _ENTRY.fullmatch(line)):
                name = entry[1]
                if "autoclass" in line:
                    owner = name
                elif owner and ".. auto" in line and "." not in name:
                    name = f"{owner}.{name}"
                spellings = [name] if name.startswith("torch.") else [f"{home}.{name}" for home in modules]
                names[tuple(spellings)] = None
    return [spellings for spellings in names if spellings]
