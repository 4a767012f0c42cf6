"""Policies that do not learn: trained ones, fixed ones, and their export."""
