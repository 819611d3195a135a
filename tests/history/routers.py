class OnlyHistoryInMemory:
    def allow_migrate(self, db, app_label, **hints):
        return app_label == "django_retention" if db == "memory" else None


class HistoryOn:
    """Reads go to an alias that has none of the rows, as a lagging replica might."""

    def __init__(self, alias):
        self.alias = alias

    def db_for_write(self, model, **hints):
        return self.alias if model._meta.app_label == "django_retention" else None

    def db_for_read(self, model, **hints):
        return "default"
