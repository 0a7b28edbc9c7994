"""Fitting penalties and the query map."""
