"""Tables in memory. Each library's columns are read through its own buffers and codes."""
