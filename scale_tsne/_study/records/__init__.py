"""Typed records in uns, which tell what each result was made from."""
