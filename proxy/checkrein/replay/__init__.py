"""Puts recorded runs through the real pipeline, with the recording as the model."""
