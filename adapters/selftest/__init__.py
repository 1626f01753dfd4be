"""The checks that users run on their own machine, and their report."""
