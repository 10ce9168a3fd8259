"""Detection by components."""
