"""Conversion of user input to the containers of `_data`, and of results to output formats."""
