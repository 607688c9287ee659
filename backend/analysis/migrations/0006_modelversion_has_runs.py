from typing import Any

from django.db import migrations, models


def mark(apps: Any, schema_editor: Any) -> None:
    versions = apps.get_model("analysis", "ModelVersion").objects.using(schema_editor.connection.alias)
    versions.filter(id__in=apps.get_model("analysis", "ModelRun").objects.values("model_version")).update(
        has_runs=True
    )


class Migration(migrations.Migration):
    dependencies = [("analysis", "0005_agreement_so_far")]
    operations = [
        migrations.AddField("modelversion", "has_runs", models.BooleanField(default=False)),
        migrations.RunPython(mark),
    ]
