from tests.core.conftest import *  # noqa: F403
