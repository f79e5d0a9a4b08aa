"""Fitted models: their predictions, standard errors, summaries and files."""
