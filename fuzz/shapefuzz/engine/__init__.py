"""Carries out each command. It emits events and returns reports, and prints nothing."""
