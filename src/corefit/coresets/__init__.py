"""Coresets: the survey, the methods that build one, streams, merging, and their files."""
