"""Times the loader in milliseconds per state when each batch is waited for, after checking its values."""

from loading import compare

if __name__ == "__main__":
    compare(__doc__, "ms/vector", lambda benchmark: benchmark.run_latency().latency_ms_per_vector)
