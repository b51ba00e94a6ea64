"""Checking and timing jaxhmm on the device that JAX uses."""
