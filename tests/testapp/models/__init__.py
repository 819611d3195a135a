from tests.testapp.models.flat import *  # noqa: F403
from tests.testapp.models.related import *  # noqa: F403
