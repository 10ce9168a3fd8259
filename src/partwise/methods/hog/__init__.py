"""Rigid HOG templates, trained by a linear SVM."""
