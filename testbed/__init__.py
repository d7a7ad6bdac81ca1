"""What the tests and the benchmarks share: real servers, a client for the API, and fault drills."""
