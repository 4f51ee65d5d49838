"""The experiments of Metelli, Manneschi and Restelli (2022), with polspace's default method for comparison.

docs/reproducing.md has the results.
"""
