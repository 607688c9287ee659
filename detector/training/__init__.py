"""Data sets, augmentation, losses, training and export. They need the `train` extra."""
