"""Proposal distributions on latent points."""
