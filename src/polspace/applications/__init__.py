"""Applications of an identified policy space: behavioural cloning, task selection and power analysis."""
