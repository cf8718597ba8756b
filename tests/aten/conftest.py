import re
from importlib.resources import files

import pytest


@pytest.fixture(scope="session")
def schema_texts():
    """Every `func:` of the installed wheel's native_functions.yaml."""
    table = files("torchgen") / "packaged/ATen/native/native_functions.yaml"
    texts = re.findall(r"^- func: +(.*?)(?: +#.*)?$", table.read_text(), re.MULTILINE)
    assert len(texts) > 2000
    return texts


@pytest.fixture(scope="session")
def schema_of():
    """Our reading of the schema that the running torch has for `add.Tensor` or the like."""
    import torch

    from opfinder.aten.schema import parse_schema

    def read(name):
        base, _, overload = name.partition(".")
        return parse_schema(str(getattr(getattr(torch.ops.aten, base), overload or "default")._schema))

    return read
