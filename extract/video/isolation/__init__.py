"""Running decoders where a crash or a hang costs only one video."""
