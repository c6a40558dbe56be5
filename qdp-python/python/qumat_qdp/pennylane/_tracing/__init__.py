"""Traces a quantum function on stand-ins for all that it reads, so that each later call can check the trace."""
