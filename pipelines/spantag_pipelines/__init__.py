"""Beam pipelines: plan, read, label, write, export."""
