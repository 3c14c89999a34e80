"""Judging the wheels that the matrices do not know, before any of them is installed."""
