"""Many runs, compared: seeds, ablations and folds, and the tables and figures that a paper needs."""
