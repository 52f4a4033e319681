"""Carries out a run: its agenda, each asset's turn, and each attempt."""
