"""Turns any data into rows that the core can read, and keeps them alive while it does."""
