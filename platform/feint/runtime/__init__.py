"""Runs steps: a store that keeps them, Ray workers that compute them, and a pool between the two."""
