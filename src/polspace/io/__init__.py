"""Reading tables of decisions into a dataset, and writing files."""
