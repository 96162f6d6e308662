"""Vector registers, and moving values between them and memory."""
