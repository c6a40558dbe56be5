"""Times the loader in states per second, from new host rows to finished states, after checking its values."""

from loading import compare

if __name__ == "__main__":
    compare(__doc__, "vectors/s", lambda benchmark: benchmark.run_throughput().vectors_per_sec)
