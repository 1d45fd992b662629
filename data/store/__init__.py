"""The feature store: its shards and feature spec, and comparing, pruning and loading it."""
