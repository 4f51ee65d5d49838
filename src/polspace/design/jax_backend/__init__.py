"""The backend for environments written in JAX. Its modules import JAX."""
