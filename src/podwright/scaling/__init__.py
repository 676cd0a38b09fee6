"""Scaling laws: which model a budget buys, and a law from your own runs."""
