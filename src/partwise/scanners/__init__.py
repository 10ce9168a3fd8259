"""The two kinds of sliding window that several methods build on."""
