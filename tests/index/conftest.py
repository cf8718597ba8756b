from tests.sources.fixtures import *  # noqa: F403
