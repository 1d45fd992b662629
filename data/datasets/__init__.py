"""Which videos there are and what is known about them: folders, manifests, labels, splits and classes."""
