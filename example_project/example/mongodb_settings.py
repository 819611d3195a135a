"""The shop on SQL, with its tracking on the MongoDB at MONGODB_URL. See docs/mongodb.md."""

from example.settings import *

INSTALLED_APPS += ["tracking"]
DATABASES["mongodb"] = {
    "ENGINE": "django_mongodb_backend",
    "HOST": env("MONGODB_URL"),
    "NAME": "retention_example",
}
# Without a router, Django checks every model against MongoDB, and no command starts.
DATABASE_ROUTERS = ["example.routers.TrackingRouter"]

RETENTION["tracking"] = {
    "Search": {"max_age": "90d", "anchor": "searched_at", "filter": {"led_to_order": False}},
    # Nothing depends on a click, so MongoDB can delete them by itself.
    "Click": {"max_age": "7d", "anchor": "clicked_at", "strategy": "ttl"},
}
