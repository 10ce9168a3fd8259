"""From detections to the numbers that people came for: sizes, tracks and crossings."""
