"""What every kernel runs on: the compiler, its disk cache and the thread pool."""
