"""The rules of a new install. Other animals only show in the feed."""

from typing import Any

from django.db import migrations
from django.utils.translation import gettext_noop

RULES = [
    {"name": gettext_noop("People and vehicles"), "people": True, "vehicles": True},
    {"name": gettext_noop("Listed species"), "listed_species": True, "cool_down_minutes": 60},
    {"name": gettext_noop("Camera trouble"), "camera_trouble": True},
]


def add_rules(apps: Any, schema_editor: Any) -> None:
    for fields in RULES:
        apps.get_model("alerts", "Rule").objects.create(**fields)


class Migration(migrations.Migration):
    dependencies = [("alerts", "0001_initial")]
    operations = [migrations.RunPython(add_rules)]
