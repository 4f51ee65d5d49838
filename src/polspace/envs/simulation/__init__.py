"""Simulation of configurable environments, and training of agents in them, in JAX."""
