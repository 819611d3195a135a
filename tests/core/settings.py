from tests.settings import *

# The test app has no migrations, so the apps that it refers to must be created with it.
MIGRATION_MODULES = {"auth": None, "contenttypes": None}
