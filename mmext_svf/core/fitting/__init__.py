"""Fitting a segmentor to a few labelled images of fixed classes. Start at ``fit.py``."""
