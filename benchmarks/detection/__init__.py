"""Both profiles beside their peers, for accuracy and speed: `python -m benchmarks.detection`."""
