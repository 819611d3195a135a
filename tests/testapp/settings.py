"""The test app on whichever database the run has."""

import os

if os.environ["TEST_DATABASE"].startswith("mongodb"):
    from tests.mongodb.settings import *
else:
    from tests.core.settings import *
