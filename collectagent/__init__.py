"""Polls Heat or CloudFormation metadata, runs hooks on real changes, and signals the stack."""

__version__ = "0.1.0"
