import os

if os.environ["TEST_DATABASE"].startswith("mongodb"):
    from tests.mongodb.settings import *
else:
    from tests.core.settings import *
