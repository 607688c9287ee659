"""What a new install starts with: the reserve's three sites, seven species and their checklists."""

from typing import Any

from django.db import migrations

SITES = [
    ("hornbill-valley", "Hornbill Valley", "犀鸟谷", 24.45, 97.58),
    ("daniang-mountain", "Daniang Mountain", "大娘山", 25.28, 98.15),
    ("mangshi", "Mangshi", "芒市", 24.43, 98.59),
]
SPECIES_FIELDS = ("slug", "name", "name_zh", "scientific_name", "group", "threat", "colour", "synonyms")
SPECIES = [
    ("great-hornbill", "Great hornbill", "双角犀鸟", "Buceros bicornis", "hornbill", "VU", "#e6a100", []),
    ("pied-hornbill", "Oriental pied hornbill", "冠斑犀鸟", "Anthracoceros albirostris", "hornbill", "LC", "#00a3a3", ["Pied hornbill", "Malabar pied hornbill"]),
    ("wreathed-hornbill", "Wreathed hornbill", "花冠皱盔犀鸟", "Rhyticeros undulatus", "hornbill", "VU", "#9b59d0", ["Aceros undulatus"]),
    ("skywalker-gibbon", "Skywalker gibbon", "天行长臂猿", "Hoolock tianxing", "gibbon", "EN", "#a5682a", ["Skywalker hoolock gibbon", "高黎贡白眉长臂猿"]),
    ("phayres-langur", "Shan langur", "中缅灰叶猴", "Trachypithecus melamera", "langur", "EN", "#5aa832", ["Trachypithecus phayrei", "Phayre's langur", "Phayre's leaf-monkey", "菲氏叶猴"]),
    ("red-thighed-falconet", "Red-thighed falconet", "红腿小隼", "Microhierax caerulescens", "falconet", "LC", "#f2762e", ["Collared falconet"]),
    ("crested-ibis", "Crested ibis", "朱鹮", "Nipponia nippon", "ibis", "EN", "#e566a8", []),
]  # fmt: skip


def add_reserve(apps: Any, schema_editor: Any) -> None:
    sites = [
        apps.get_model("sites", "Site").objects.create(
            slug=slug, name=name, name_zh=name_zh, latitude=latitude, longitude=longitude
        )
        for slug, name, name_zh, latitude, longitude in SITES
    ]
    for values in SPECIES:
        fields = dict(zip(SPECIES_FIELDS, values, strict=True))
        species = apps.get_model("analysis", "Species").objects.create(**fields)
        if species.slug != "crested-ibis":
            species.checklists.set(sites)


class Migration(migrations.Migration):
    dependencies = [("analysis", "0001_initial")]
    operations = [migrations.RunPython(add_reserve)]
