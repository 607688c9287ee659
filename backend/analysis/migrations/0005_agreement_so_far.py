"""Derives the agreement of the reviews that are already stored."""

from typing import Any

from django.db import migrations
from django.db.models import F


def derive(apps: Any, schema_editor: Any) -> None:
    def rows(model: str) -> Any:
        return apps.get_model("analysis", model).objects.using(schema_editor.connection.alias)

    reviewed = rows("Review").filter(undone_at=None).values("capture")
    kept = set(rows("Observation").filter(capture__in=reviewed).values_list("capture", "category", "species"))
    boxes = rows("Detection").filter(run__latest_of__in=reviewed, counted=True, mutings=None).order_by()
    facts = {
        name: F(f"run__latest_of__{name}") for name in ("deployment_id", "trigger", "captured_at", "undated")
    }
    labels = boxes.values(
        "category", capture_id=F("run__latest_of"), species_id=F("identification__species"), **facts
    )
    agreement = rows("Agreement")
    agreement.bulk_create(
        agreement.model(**row, kept=(row["capture_id"], row["category"], row["species_id"]) in kept)
        for row in labels.distinct()
    )


class Migration(migrations.Migration):
    dependencies = [("analysis", "0004_agreement_and_indexes")]
    operations = [migrations.RunPython(derive)]
