"""The public benchmarks, from their official files to a manifest."""
