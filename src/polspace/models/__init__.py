"""Models of the policy, fitted with all features and with subsets of them."""
