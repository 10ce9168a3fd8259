"""One package for each method, with all that only it uses."""
