"""Types, errors, model files, kernels and workers: what every other layer stands on."""
