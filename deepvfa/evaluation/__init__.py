"""Measures a policy: episode returns, value errors, videos and plots."""
