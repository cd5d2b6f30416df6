"""The configuration: its file, its settings, and the policies that it names."""
