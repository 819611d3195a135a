class RetentionRouter:
    def db_for_write(self, model, **hints):
        return "retention" if model._meta.app_label == "django_retention" else None

    db_for_read = db_for_write

    def allow_migrate(self, db, app_label, **hints):
        return (db == "retention") == (app_label == "django_retention")
