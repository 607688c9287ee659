from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("analysis", "0006_modelversion_has_runs"),
        ("incursions", "0005_random_block_ids"),
        ("sites", "0002_counting"),
    ]

    operations = [
        migrations.RemoveIndex(
            model_name="incursion",
            name="incursion_unreviewed",
        ),
        migrations.RemoveIndex(
            model_name="incursion",
            name="incursion_possible",
        ),
        migrations.AddField(
            model_name="incursion",
            name="pictured",
            field=models.BooleanField(default=True),
        ),
        migrations.AddIndex(
            model_name="incursion",
            index=models.Index(
                condition=models.Q(("pictured", True), ("verified", False)),
                fields=["started_at"],
                name="incursion_unreviewed",
            ),
        ),
        migrations.AddIndex(
            model_name="incursion",
            index=models.Index(
                condition=models.Q(("pictured", True), ("possible", True), ("verified", False)),
                fields=["started_at"],
                name="incursion_possible",
            ),
        ),
    ]
