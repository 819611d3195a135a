class TrackingRouter:
    """Keeps the app `tracking` on MongoDB, and every other app off it."""

    def db_for_read(self, model, **hints):
        return "mongodb" if model._meta.app_label == "tracking" else None

    db_for_write = db_for_read

    def allow_migrate(self, db, app_label, **hints):
        return (db == "mongodb") == (app_label == "tracking")
