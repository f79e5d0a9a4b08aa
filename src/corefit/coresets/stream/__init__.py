"""Coresets of rows that come once."""
