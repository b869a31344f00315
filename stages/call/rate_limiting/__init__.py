"""Client-side rate limiting. Only `limiter` and `permits` wait; others take the time as input."""
