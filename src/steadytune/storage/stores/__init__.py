"""Stores keep bytes under keys, in a folder or in a bucket."""
