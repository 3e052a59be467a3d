"""The topics of an app."""
