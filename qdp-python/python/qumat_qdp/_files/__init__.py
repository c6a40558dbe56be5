"""Reads files as rows, and writes files that appear whole or not at all."""
