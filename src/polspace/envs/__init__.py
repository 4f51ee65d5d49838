"""Configurable environments: the base class, their simulation in JAX, and the built-in ones."""
