"""An idle call and the progress page, over many django-tenants schemas with five policies."""

import argparse
import json
import resource
import subprocess
import sys
import time

import django
from django.conf import settings

from tests.servers.postgresql import postgresql

SCHEMAS = 1000
TABLES = [f"log{n}" for n in range(5)]
ROWS = 20
DATABASE = "tenants"


def report(schemas=SCHEMAS):
    print(f"\n### tenants: {len(TABLES)} policies, nothing expired\n")
    print("| Schemas | Call, s | MB | Rows added to the history | Page, s |\n|--:|--:|--:|--:|--:|")
    with postgresql(durable=True) as server:
        server.create_database(DATABASE)
        entry = json.dumps(server.database(DATABASE))
        for count in sorted({max(schemas // 4, 1), max(schemas // 2, 1), schemas}):
            step("fill", entry, count)
            step("call", entry, count)  # the first one notes each tenant
            figures = step("call", entry, count) | step("page", entry, count)
            row = "| {count:,} | {call:.2f} | {megabytes:.0f} | {rows} | {page:.2f} |"
            print(row.format(count=count, **figures), flush=True)


def step(name, entry, count):
    """Each in a new process, on a new connection, as under cron."""
    command = [sys.executable, "-m", __spec__.name, f"--step={name}", entry, f"--schemas={count}"]
    return json.loads(subprocess.check_output(command))


def set_up(entry):
    from tests.admin import site_settings

    apps = ["django_tenants", "django_retention", "django_retention.contrib.tenants"]
    apps += [f"django.contrib.{name}" for name in ("contenttypes", "auth", "admin", "messages")]
    apps += ["django.contrib.sessions", "tests.tenants.site"]
    settings.configure(
        SECRET_KEY="benchmark",
        ALLOWED_HOSTS=["*"],
        INSTALLED_APPS=apps,
        SHARED_APPS=apps,
        TENANT_APPS=["tests.tenants.site"],
        TENANT_MODEL="site.Customer",
        TENANT_DOMAIN_MODEL="site.Domain",
        DATABASES={"default": json.loads(entry) | {"ENGINE": "django_tenants.postgresql_backend"}},
        DATABASE_ROUTERS=["django_tenants.routers.TenantSyncRouter"],
        DEFAULT_AUTO_FIELD="django.db.models.BigAutoField",
        ROOT_URLCONF="tests.admin.urls",
        MIDDLEWARE=site_settings.MIDDLEWARE,
        TEMPLATES=site_settings.TEMPLATES,
        STATIC_URL=site_settings.STATIC_URL,
    )
    django.setup()
    from django.db import models

    for table in TABLES:
        fields = {"at": models.DateTimeField(db_index=True), "__module__": "tests.tenants.site"}
        type(table, (models.Model,), fields)
    settings.RETENTION = {"site": {table: {"max_age": "30d", "anchor": "at"} for table in TABLES}}


def fill(schemas):
    from django.core.management import call_command
    from django.db import connection

    from tests.tenants.site.models import Customer

    call_command("migrate_schemas", "--shared", "--run-syncdb", verbosity=0)
    names = [f"tenant{n}" for n in range(Customer.objects.count(), schemas)]
    Customer.objects.bulk_create(Customer(schema_name=name) for name in names)
    with connection.cursor() as cursor:
        for name in names:
            statements = [f"CREATE SCHEMA {name}"]
            for table in (f"site_{table}" for table in TABLES):
                statements += [
                    f"CREATE TABLE {name}.{table} (LIKE public.{table} INCLUDING ALL)",
                    f"INSERT INTO {name}.{table} (at) SELECT now() FROM generate_series(1, {ROWS})",
                ]
            cursor.execute("; ".join(statements))
        cursor.execute("ANALYZE pg_class, pg_index, pg_attribute, pg_namespace")
    return {}


def call(schemas):
    from django.apps import apps

    from django_retention import prune

    def history():
        return sum(m.objects.count() for m in apps.get_app_config("django_retention").get_models())

    before, began = history(), time.perf_counter()
    results = prune()
    seconds = time.perf_counter() - began
    assert sum(result.done for result in results) == (schemas + 1) * len(TABLES)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"call": seconds, "megabytes": megabytes, "rows": history() - before}


def page(schemas):
    from django.contrib.auth.models import User
    from django.db import connection
    from django.test import Client
    from django.urls import reverse

    client = Client()
    client.force_login(User.objects.get_or_create(is_staff=True, is_superuser=True)[0])
    url = reverse("admin:django_retention_progress")
    client.get(url)  # a web worker has loaded its modules and templates
    connection.close()
    began = time.perf_counter()
    html = client.get(url).text
    seconds = time.perf_counter() - began
    everyone = f"Targets: {schemas + 1:,}. Up to date: {schemas + 1:,}."
    assert html.count(everyone) == len(TABLES)
    return {"page": seconds}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--schemas", type=int, default=SCHEMAS)
    parser.add_argument("--step", choices=["fill", "call", "page"], help=argparse.SUPPRESS)
    parser.add_argument("entry", nargs="?", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.step:
        set_up(options.entry)
        print(json.dumps(globals()[options.step](options.schemas)))
    else:
        report(options.schemas)
