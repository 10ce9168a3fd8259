"""Annotated pictures and figures of what a model learned."""
