"""Moves, compares and removes an asset's versions. Only `Publisher` moves a latest."""
