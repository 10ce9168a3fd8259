"""Scanning, mining and suppression, shared by the detectors."""
