"""The wavelet histograms of Schneiderman and Kanade."""
