"""django-post-office."""

from django.apps import AppConfig

from django_retention.presets import register_if_present

# The values stored in Email.status.
SENT = 0
FAILED = 1


def declare(app: AppConfig) -> None:
    # Failed mail can still be requeued, so it goes only under a key of its own.
    for key, status in (("email", SENT), ("failed_email", FAILED)):
        register_if_present(
            f"{app.label}.Email",
            key=key,
            anchor="created",
            filter={"status": status},
            cascade=[f"{app.label}.Log"],
        )
