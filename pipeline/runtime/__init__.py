"""The stage graph, the offline graph that is built on it, and the executors of its steps."""
