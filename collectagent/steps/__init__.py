"""The kinds of work that a plan holds, each behind the protocol in step.py."""
