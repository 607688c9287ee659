"""Packs the observations that are already stored. The layout is spelled out, so that it stays as it is here."""

import math
import struct
from itertools import groupby, islice
from typing import Any

from django.db import migrations
from django.db.models import OuterRef, Subquery

RUN = ("station_id", "category", "species_id", "undated")


def pack(apps: Any, schema_editor: Any) -> None:
    database = schema_editor.connection.alias
    observations = apps.get_model("analysis", "Observation").objects.using(database)
    blocks = apps.get_model("incursions", "Block").objects.using(database)
    own = apps.get_model("captures", "Capture").objects.filter(id=OuterRef("capture"))
    observations.update(deployment_id=Subquery(own.values("deployment")))
    fields = ("captured_at", "deployment_id", "capture", "number", "possible", "verified", "shares_capture")
    for station in apps.get_model("sites", "Station").objects.using(database).all():
        rows = observations.filter(station=station).order_by(*RUN).values_list(*RUN, *fields)
        for run, its_rows in groupby(rows, lambda row: row[:4]):
            records = iter(
                sorted(
                    (math.floor(at.timestamp()), *facts, possible + 2 * verified + 4 * shared)
                    for at, *facts, possible, verified, shared in (row[4:] for row in its_rows)
                )
            )
            while part := list(islice(records, 1000)):
                content = b"".join(struct.pack("<qIIIB", *record) for record in part)
                blocks.create(**dict(zip(RUN, run, strict=True)), first_s=part[0][0], records=content)


class Migration(migrations.Migration):
    dependencies = [("incursions", "0002_counting"), ("analysis", "0003_counting")]
    operations = [migrations.RunPython(pack)]
